"""What `select`, `diagnose`, `ship` and the report do for each task."""

import copy

import numpy as np
import pytest
import torch
from core.small import rows, save_run
from tasks.models import mlp, segmenter
from torch import nn

import neural_coherence as nc
from neural_coherence._tasks import TASKS

X, IMAGES = rows(64), rows(40, 3, 8, 8)
PROBLEMS = {
    "binary": (lambda: mlp(1), X, (X[:, 0] > 0).float()),
    "multi-label": (lambda: mlp(3), X, (X[:, :3] > 0).float()),
    "regression": (lambda: mlp(3), X, X[:, :3]),
    "segmentation": (lambda: segmenter(4), IMAGES, IMAGES.argmax(1)),
}


def run_of(task, folder):
    """Nearby weights, as a training leaves them."""
    model = PROBLEMS[task][0]()

    def nudged(epoch):
        twin = copy.deepcopy(model)
        for parameter in twin.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        return twin

    return model, save_run(folder / "run", range(6), nudged)


@pytest.mark.parametrize("task", PROBLEMS)
@pytest.mark.parametrize("labelled", [False, True])
def test_the_default_follows_the_target_only_where_that_has_won(task, labelled, tmp_path):
    (model, folder), (_, inputs, labels) = run_of(task, tmp_path), PROBLEMS[task]
    target = (inputs[:9] + 3, labels[:9]) if labelled else inputs[:9] + 3
    options = {"store": tmp_path / "a.ncoh", "diagnose": False, "check_setup": False}
    run = nc.measure(model, folder, source=(inputs, labels), target=target, **options)
    choice = nc.select_checkpoint(run)
    assert f"{task} (from the labels)" in str(choice) and TASKS[task].metric in run.header.metric
    np.testing.assert_equal(nc.select_checkpoint(nc.load(tmp_path / "a.ncoh")).scores, choice.scores)
    if TASKS[task].why_source_decides(labelled):
        assert choice.ranking == choice.source_val.ranking and choice.evidence.startswith("none")
    else:
        assert np.ptp(choice.verdict.parts["target"]) > 0 and len(choice.resampled) == 20
    if task != "binary":
        for method in ("entropy", "nuclear-norm", "target-val", "nce", "parc", "logme"):
            with pytest.raises(nc.UndefinedRuleError):
                nc.select_checkpoint(run, method)


@pytest.mark.parametrize("task", ["multi-label", "regression", "segmentation"])
def test_only_a_classifier_is_aligned_or_estimated(task, tmp_path):
    (model, folder), (_, inputs, labels) = run_of(task, tmp_path), PROBLEMS[task]
    shipment = nc.ship(model, folder, tmp_path / "a.pt", source=(inputs, labels), target=4 * inputs[:9] + 9)
    found = shipment.diagnosis
    assert found.shifted and found.score is None and not found.predicted and not shipment.alignment.weights
    torch.testing.assert_close(torch.load(tmp_path / "a.pt"), torch.load(shipment.choice.path))
    assert shipment.source_score == pytest.approx(shipment.choice.run.source_score[shipment.choice.index])
    assert TASKS[task].metric in shipment.on_the_source and "accuracy" not in str(shipment)


def test_one_logit_is_diagnosed_and_aligned_as_the_two_that_compute_the_same():
    one, source = mlp(1), rows(256)
    one[3].weight.data *= 5
    one[3].bias.data -= one(source).mean().detach()
    two = nn.Sequential(*one[:3], nn.Linear(8, 2))
    two[3].load_state_dict({key: torch.cat([-x, x]) / 2 for key, x in one[3].state_dict().items()})
    examples = {"source": (source, (one(source)[:, 0] > 0).long()), "target": 0.5 * rows(20, seed=1) + 3}
    ours, theirs = nc.align(one, **examples, exclude="0"), nc.align(two, **examples, exclude="0")
    assert "3.bias" in ours.weights and ours.diagnosis.score == pytest.approx(theirs.diagnosis.score, 1e-3)
    ours.apply(one), theirs.apply(two)
    torch.testing.assert_close(one(source), two(source).diff(), atol=1e-3, rtol=0)


def test_an_embedding_is_judged_as_under_a_new_head(tmp_path):
    folder = save_run(tmp_path / "run", range(5), lambda _: mlp(3)[:3])
    scores = [0.5, 0.6, 0.7, 0.6, 0.6]
    run = nc.measure(mlp(3)[:3], folder, source=X, target=X[:5] + 2, source_score=scores, only_for="auto")
    np.testing.assert_equal(nc.select_checkpoint(run).scores, nc.select_checkpoint(run, head="new").scores)


@pytest.mark.parametrize("task", PROBLEMS)
def test_the_checkpoint_that_leaves_the_others_agrees_least(task):
    draw = np.random.default_rng(0)
    shape = (20, 16, 3) if task == "segmentation" else (20, 2)
    outputs = 3 * draw.normal(size=shape) + draw.normal(size=(5, *shape)) * np.reshape(
        [0.1, 0.1, 3, 0.1, 0.1], (5, *[1] * len(shape))
    )
    if task == "segmentation":
        outputs = np.exp(outputs) / np.exp(outputs).sum(-1, keepdims=True)
    agreement = TASKS[task].agreement(outputs, TASKS[task].consensus(outputs, np.zeros(5)))
    assert agreement.shape == (5, 20) and 0 <= agreement.min() < agreement.max() <= 1 + 1e-6
    assert agreement.mean(1).argmin() == 2


def test_labels_in_other_units_are_refused_where_they_would_give_the_score(tmp_path):
    model, folder = run_of("binary", tmp_path)
    values = model(X).detach()
    assert nc.measure(model, folder, source=(X, values), target=X[:5]).source_score.max() > 0.5
    for other in (values + 50, 100 * values):
        with pytest.raises(nc.CoherenceError, match="other units"):
            nc.measure(model, folder, source=(X, other), target=X[:5])
    assert len(nc.measure(model, folder, source=(X, other), target=X[:5], source_score=range(6))) == 6
