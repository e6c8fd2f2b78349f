import itertools
import json

import numpy as np
import pytest
import torch
from rules.synthetic import moments, random_run
from torch import nn

import neural_coherence as nc
from neural_coherence._cli import main
from neural_coherence._results.notes import Kind

FLAT = moments([0.5] * 6)


def flat_run(**options):
    return nc.Trajectories.from_moments(**{"steps": range(6), "source": FLAT, "target": FLAT} | options)


def recorded(target, last=None, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3), *([last] if last else []))
    recorder = nc.Recorder(model, source=torch.randn(12, 4), target=target, **options)
    for step in range(8):
        for parameter in model.parameters():
            parameter.data += 0.4 * torch.randn_like(parameter)
        recorder.record(step, 0.7)
    return recorder.trajectories


def five(seed=1):
    return torch.randn(5, 4, generator=torch.Generator().manual_seed(seed))


def test_stability_is_the_share_of_halves_that_agree_when_really_measured():
    choice = nc.select_checkpoint(recorded(five()))
    halves = [recorded(five()[list(rows)]) for rows in itertools.combinations(range(5), 3)]
    picks = [nc.select_checkpoint(run).index for run in halves]
    assert list(choice.resampled) == picks
    assert choice.stability == picks.count(choice.index) / 10


def test_an_unsteady_pick_is_called_weak():
    choices = [nc.select_checkpoint(recorded(five(seed))) for seed in range(8)]
    called_weak = [any(note.kind == Kind.WEAK for note in one.warnings) for one in choices]
    assert called_weak == [one.stability < 0.5 for one in choices]
    assert any(called_weak)


def test_probabilities_count_as_the_logits_behind_them():
    plain, squashed = (nc.select_checkpoint(recorded(five(), last)) for last in (None, nn.Softmax(1)))
    np.testing.assert_allclose(squashed.scores, plain.scores, atol=0.01)


def test_an_embedding_is_not_taken_for_predictions():
    run = recorded(five(), nn.LayerNorm(3))
    assert run.target_domain.logits is None
    assert run.header.task == "embedding"
    assert nc.select_checkpoint(run).ranking == nc.select_checkpoint(run, head="new").ranking


def test_without_a_score_it_says_what_it_assumed():
    choice = nc.select_checkpoint(flat_run())
    assert choice.index == choice.source_val.index == 5
    assert Kind.NO_SCORE in [note.kind for note in choice.warnings]


def test_a_checkpoint_without_a_score_is_not_source_validations_pick():
    choice = nc.select_checkpoint(
        flat_run(source_score=[np.nan, 0.9, np.nan, 0.9, 0.5, np.nan]), "source-val"
    )
    assert choice.index == 1
    (unscored,) = (note for note in choice.warnings if note.kind == Kind.NO_SCORE)
    assert "3 of 6" in unscored


def test_a_loss_is_minimised():
    assert nc.select_checkpoint(flat_run(source_score=[3, 2, 1, 2, 3, 4], higher_is_better=False)).index == 2


@pytest.mark.parametrize("method", ["auto", "paper", "abe", "last"])
def test_the_result_is_strict_json_and_ranks_every_checkpoint(method):
    choice = nc.select_checkpoint(random_run(1), method)
    result = json.loads(json.dumps(choice.to_dict(), allow_nan=False))
    assert (result["step"], result["method"]) == (choice.step, method)
    assert sorted(one["index"] for one in result["ranking"]) == list(range(12))


def test_a_path_cannot_steer_the_terminal():
    text = str(nc.select_checkpoint(flat_run(paths=[f"\x1b[2J{index}.pt" for index in range(6)])))
    assert "\x1b" not in text
    assert r"\x1b[2J5.pt" in text


def test_until_is_the_run_as_it_stood():
    run = recorded(five())
    early = run.until(3)
    assert early.steps.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(early.subset([0, 2]).target, run.subset([0, 2]).target[:4])


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"steps": [0, 1, 1, 2, 3, 4]}, "increase"),
        ({"source": FLAT[..., :3]}, "source must have shape"),
        ({"target": FLAT[:, :2]}, "target must have shape"),
        ({"target": FLAT * np.nan}, "NaN"),
        ({"source_score": [1, 2]}, "source_score must have shape"),
        ({"source_score": ["high"] * 6}, "numbers"),
        ({"layers": ["one"]}, "layer names"),
    ],
)
def test_bad_moments_are_named(options, cause):
    with pytest.raises(nc.CoherenceError, match=cause):
        flat_run(**options)


@pytest.mark.parametrize(
    "run, options, cause",
    [
        (flat_run(), {"method": "best"}, "Choose from: auto"),
        (flat_run(), {"head": "old"}, "'reuse' or 'new'"),
        (flat_run().until(0), {}, "Too few checkpoints"),
        (flat_run(target={"a": FLAT, "b": FLAT}), {}, "several targets"),
        (flat_run(), {"target": "b"}, "no target 'b'"),
        ("runs/exp1", {}, "nc.measure"),
    ],
)
def test_bad_choices_are_named(run, options, cause):
    with pytest.raises(nc.CoherenceError, match=cause):
        nc.select_checkpoint(run, **options)


def test_the_demo_prints_the_true_accuracies(capsys):
    assert main(["demo", "--epochs", "2"]) == 0
    lines = capsys.readouterr().out.splitlines()
    (usual, best, shipped), _ = (
        [float(x[:-1]) for x in line.split()[2:]] for line in lines if line.endswith("%")
    )
    assert usual <= best < shipped
    assert "one run" in lines[-1]
