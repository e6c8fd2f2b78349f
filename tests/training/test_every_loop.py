"""What holds alike in a plain loop, under Lightning and under the Hugging Face Trainer."""

import shutil
import signal
from functools import partial

import pytest
import torch
from training.trainings import (
    BEST_STEP,
    LOOPS,
    SCORES,
    Module,
    assert_same_run,
    assert_same_weights,
    in_processes,
    kept_steps,
    weights_of,
    with_lightning,
)

import neural_coherence as nc

pytestmark = pytest.mark.parametrize("loop", LOOPS)


def stored(root):
    (result,) = root.glob("*coherence/*.ncoh")
    return nc.load(result)


def test_training_is_bit_identical(loop, tmp_path):
    bare, bare_generator = loop(tmp_path / "bare", None), torch.get_rng_state()
    recorded = loop(tmp_path / "recorded", {})
    assert torch.equal(torch.get_rng_state(), bare_generator)
    assert_same_weights(recorded.seen, bare.seen)
    assert_same_weights(weights_of(recorded.model), weights_of(bare.model))
    assert recorded.recorder.trajectories.steps.tolist() == [2, 4, 6, 8, 10, 12]
    assert recorded.recorder.trajectories.source_score.tolist() == list(SCORES)
    assert_same_run(stored(tmp_path / "recorded"), recorded.recorder.trajectories)
    assert nc.select_checkpoint(stored(tmp_path / "recorded")).path == recorded.recorder.choice.path


def test_stops_and_restores_the_pick(loop, tmp_path):
    trained = loop(tmp_path, {"method": "source-val", "patience": 2, "keep": 2, "restore": True})
    assert max(trained.seen) == 8
    assert kept_steps(stored(tmp_path)) == [BEST_STEP, 8]
    assert_same_weights(weights_of(trained.model), trained.seen[BEST_STEP])


def test_a_killed_training_resumes_as_if_unbroken(loop, tmp_path):
    options = {"method": "source-val", "patience": 3, "keep": 3, "restore": True}
    extra = {"module": Module(resumable=True)} if loop is with_lightning else {}
    unbroken = loop(tmp_path / "unbroken", options, **extra)
    assert in_processes(partial(loop, tmp_path / "killed", options, kill_at=10)) == [-signal.SIGKILL]
    assert stored(tmp_path / "killed").steps.tolist() == [2, 4, 6, 8]

    shutil.copytree(tmp_path / "killed", tmp_path / "copy")
    for root, step in ((tmp_path / "copy", 2), (tmp_path / "killed", 8)):
        resumed = loop(root, options, resume=step)
        assert min(resumed.seen) >= step
        assert max(resumed.seen) == 10  # patience was not reset
        assert_same_run(stored(root), unbroken.recorder.trajectories)
        assert resumed.recorder.metrics == unbroken.recorder.metrics
        assert kept_steps(stored(root)) == kept_steps(unbroken.recorder.trajectories)
        assert_same_weights(weights_of(resumed.model), unbroken.seen[BEST_STEP])


def test_a_wrong_target_fails_before_the_first_step(loop, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(nc.CoherenceError, match="target example has shape"):
        loop(tmp_path, {"target": torch.zeros(5, 7)})
