"""Going on from a recorder's saved state."""

from pathlib import Path

import pytest
import torch
from training.recordings import record, recorder_of, without_the_trainings_name
from training.trainings import TARGET, assert_same_run, assert_same_weights, kept_steps, weights_of

import neural_coherence as nc
from neural_coherence._probe import measurement
from neural_coherence._training.recorder import DEFAULT_PATIENCE

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")


def test_without_a_folder_nothing_is_written_and_the_state_holds_it_all(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder, resumed = recorder_of(model), recorder_of(model)
    record(recorder, model, [0.9] + [0.5] * 2 * DEFAULT_PATIENCE)
    resumed.load_state_dict(recorder.state_dict())
    assert_same_run(resumed.trajectories, recorder.trajectories)
    assert not recorder.should_stop
    assert not list(tmp_path.iterdir())
    with pytest.raises(nc.CoherenceError, match="No weights were kept"):
        recorder.restore()


def test_steps_go_back_only_on_a_resume(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path)
    record(recorder, model, [0.1, 0.2, 0.3, 0.4])
    for step in (1, 3):
        with pytest.raises(nc.CoherenceError, match="load_state_dict"):
            recorder.record(step, 0.5)
    assert (
        kept_steps(recorder.trajectories)
        == kept_steps(nc.load(tmp_path / "trajectories.ncoh"))
        == [1, 2, 3, 4]
    )
    recorder.load_state_dict(recorder.state_dict())
    recorder.record(3, 0.5)
    assert recorder.trajectories.source_score.tolist() == [0.1, 0.2, 0.5]
    with pytest.raises(nc.CoherenceError, match="load_state_dict"):
        recorder.record(1, 0.5)


def test_a_resume_may_correct_the_direction(model):
    wrong, right = (recorder_of(model, metric="wer", higher_is_better=higher) for higher in (True, False))
    record(wrong, model, [{"wer": 0.1}, {"wer": 0.9}])
    right.load_state_dict(wrong.state_dict())
    assert (wrong.choice.step, right.choice.step) == (2, 1)


def test_resuming_elsewhere_leaves_the_first_folder_as_it_was(model, tmp_path):
    first = recorder_of(model, folder=tmp_path / "first", keep=3)
    seen, state = record(first, model, [0.9, 0.5]), first.state_dict()
    record(first, model, [0.4], start=3)
    second = recorder_of(model, folder=tmp_path / "second", keep=2)
    second.load_state_dict(state)
    record(second, model, [0.1, 0.2], start=3)
    assert kept_steps(nc.load(tmp_path / "first" / "trajectories.ncoh")) == [1, 2, 3]
    assert Path(second.choice.path).is_relative_to(tmp_path / "second")
    second.restore()
    assert_same_weights(weights_of(model), seen[1])


def test_a_resume_names_what_has_changed_or_gone(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path)
    record(recorder, model, [0.1, 0.2])
    with pytest.raises(nc.CoherenceError, match="other examples"):
        recorder_of(model, folder=tmp_path, target=TARGET + 1).load_state_dict(recorder.state_dict())
    with pytest.raises(nc.CoherenceError, match="Resume with folder="):
        recorder_of(model).load_state_dict(recorder.state_dict())
    (tmp_path / "trajectories.ncoh").unlink()
    with pytest.warns(RuntimeWarning, match="Resuming without 2 recorded steps"):
        recorder_of(model, folder=tmp_path).load_state_dict(recorder.state_dict())


@pytest.mark.parametrize("keep", [0, 2])
def test_a_result_without_the_trainings_name_resumes_in_place(model, keep, tmp_path):
    first, resumed = (recorder_of(model, folder=tmp_path, keep=keep) for _ in range(2))
    record(first, model, [0.1, 0.9])
    without_the_trainings_name(tmp_path / "trajectories.ncoh")
    resumed.load_state_dict(first.state_dict())
    record(resumed, model, [0.5], start=3)
    assert [len(nc.load(path)) for path in tmp_path.glob("*.ncoh")] == [3]


@pytest.mark.parametrize("has_folder", [True, False])
def test_a_recording_of_a_large_targets_first_examples_goes_on_with_those(
    model, has_folder, tmp_path, monkeypatch
):
    target = torch.randn(700, 6, generator=torch.Generator().manual_seed(0))
    options = {"target": target, "folder": tmp_path if has_folder else None}
    with monkeypatch.context() as format_1:
        format_1.setattr(measurement, "spread", lambda count, most: range(min(count, most)))
        first = recorder_of(model, **options)
    seen = record(first, model, [0.1, 0.2])
    assert first.trajectories.target_domain.kept is None

    resumed = recorder_of(model, **options)
    resumed.load_state_dict(first.state_dict())
    seen |= record(resumed, model, [0.3], start=3)

    run = nc.load(tmp_path / "trajectories.ncoh") if has_folder else resumed.trajectories
    assert run.target_domain.kept_rows.tolist() == list(range(512))
    for logits, weights in zip(run.target_domain.logits, seen.values(), strict=True):
        model.load_state_dict(weights)
        torch.testing.assert_close(torch.from_numpy(logits), model.eval()(target[:512]))
