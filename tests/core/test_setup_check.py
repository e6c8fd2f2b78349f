"""Labelled source examples show when the model is not being run as it was trained."""

from pathlib import Path

import numpy as np
import pytest
import torch
from core.small import rows, save_run
from torch import nn

import neural_coherence as nc
from neural_coherence._probe.setup_check import CHECKED_COUNTS, Predictions, SetupError, check_setup

LABELS = torch.arange(400) % 4
INPUTS = 3 * torch.eye(4)[LABELS] + rows(400)


def sharpening(epoch):
    model = nn.Sequential(nn.Linear(4, 4, bias=False))
    model[0].weight.data = (epoch + 1) * torch.eye(4) + 0.1 * rows(4)
    return model


@pytest.fixture
def sweep(tmp_path):
    folder = save_run(tmp_path / "run", range(3), sharpening)
    for name, scores in {"acc": (90, 93, 94), "loss": (0.5, 0.3, 0.2)}.items():
        Path(name).write_text(f"epoch,val_{name}\n" + "".join(f"{e},{v}\n" for e, v in enumerate(scores)))
    return lambda source, **options: nc.measure(
        sharpening(0), folder, source=source, target=rows(5), **options
    )


@pytest.mark.parametrize("scores", [None, "acc", "loss"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((INPUTS, torch.tensor([1, 0, 2, 3])[LABELS]), "numbered otherwise"),
        ((INPUTS + torch.tensor([50, 0, 0, 0]), LABELS), "preprocessing"),
    ],
)
def test_a_wrong_setup_is_refused(source, cause, scores, sweep):
    assert len(sweep((INPUTS, LABELS), source_score=scores)) == 3
    with pytest.raises(nc.CoherenceError, match=cause):
        sweep(source, source_score=scores)
    assert len(sweep(source, source_score=scores, check_setup=False)) == 3


def test_an_accuracy_far_under_the_logged_one_is_refused_though_it_beats_chance(sweep):
    noisy = INPUTS + 2.5 * rows(400, seed=1), LABELS
    assert 0.4 < sweep(noisy).source_score.max() < 0.7
    with pytest.raises(nc.CoherenceError, match="logged 94%"):
        sweep(noisy, source_score="acc")


def test_a_recorder_checks_against_the_logged_accuracy():
    right, wrong = (nc.Recorder(sharpening(0), source=(x, LABELS), target=rows(5)) for x in (INPUTS, -INPUTS))
    right.record(0, {"val_acc": 0.94})
    assert len(right.trajectories) == 1
    with pytest.raises(SetupError):
        wrong.record(0, {"val_acc": 0.94})


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("skill", [0.4, 0.6, 0.95])
def test_a_right_setup_passes_whatever_the_luck_and_the_class_shares(classes, skill):
    generator = np.random.default_rng(0)
    for trial in range(100):
        labels = generator.choice(classes, 512, p=generator.dirichlet(np.full(classes, 4.0)))
        predicted = np.where(generator.random(512) < skill, labels, generator.integers(classes, size=512))
        logged = min(skill + (1 - skill) / classes + 0.03, 1) if trial % 2 else None
        check_setup((Predictions(predicted[:n], labels[:n]) for n in CHECKED_COUNTS), logged, "It")
    with pytest.raises(SetupError):
        check_setup([Predictions(generator.integers(classes, size=512), labels)], logged, "It")
