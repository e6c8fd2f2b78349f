"""The shipping benchmark on a small stand-in, its plan, and its statistics."""

import io
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn

from benchmarks.checkpoints.plan import Run, Sizes, Target
from benchmarks.checkpoints.splits import Part
from benchmarks.data import Catalog
from benchmarks.diagnosing import trials as diagnosing
from benchmarks.diagnosing.__main__ import all_tables as diagnosis_tables
from benchmarks.shipping import corruptions, plan, rivals, tables, workspace
from benchmarks.shipping.contestants import CONTESTANTS
from benchmarks.shipping.draws import draws
from benchmarks.shipping.trials import Trial, examine

CLEAN, BRIGHT = Target("no-shift", "colours"), Target("corruption", "colours", "bright")
RUN = Run("test", "scratch", "colours", "resnet", "adamw", "cosine", 3e-3, 0, 40, 16, 4, 8, (CLEAN, BRIGHT))


def write_colours(folder):
    generator = np.random.default_rng(0)
    labels, cells = generator.integers(3, size=300), []
    for label in labels:
        pixels = generator.integers(100, 150, size=(8, 8, 3)) + 30 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "png")
        cells.append({"bytes": buffer.getvalue()})
    pq.write_table(pa.table({"image": cells, "label": labels}), folder / "colours.parquet")


def test_ship_undoes_a_brightening_and_the_benchmark_resumes(tmp_path, monkeypatch):
    write_colours(tmp_path)
    run = replace(RUN, sizes=Sizes(test=40, validation=128, pool=40, train=90))
    arguments = run, list(CONTESTANTS), [5, 20], Catalog(tmp_path), tmp_path / "cache"

    trials = examine(*arguments)
    ours = [trial for trial in trials if (trial.contestant, trial.mix) == ("ship", "even")]
    assert all(trial.shifted == (trial.target == BRIGHT) for trial in ours)
    assert np.mean([trial.gain for trial in ours if trial.shifted and trial.n == 20]) > 20
    assert {trial.contestant for trial in trials} == set(CONTESTANTS)

    diagnoses = diagnosing.examine(run, *arguments[3:])
    assert np.mean([trial.shifted == (trial.target == BRIGHT) for trial in diagnoses]) > 0.9
    assert "| ours |" in diagnosis_tables(diagnoses)["Mean absolute error under shift, in points"]

    monkeypatch.setattr(workspace, "load_file", None)
    assert examine(*arguments) == trials


def test_the_test_split_shares_no_source_or_published_model_with_development():
    development, test = plan.runs("development"), plan.runs("test")
    assert {run.source for run in development} & {run.source for run in test} == {plan.IMAGENET}
    assert len({run.name for run in development + test}) == len(development + test)
    tuned_on = {target.corruption for run in development for target in run.targets}
    assert not tuned_on & (corruptions.HELD_OUT | corruptions.AUDIO).keys()


def test_draws_have_their_class_mix_and_repeat_no_row():
    labels = torch.arange(200) % 5
    for mix, rows in draws(RUN, CLEAN, labels, 20, is_rival=False):
        assert len(rows.unique()) == 20
        assert mix == "even" or labels[rows].bincount().max() == {"skewed": 14, "one-class": 20}[mix]
    assert {mix for mix, _ in draws(RUN, CLEAN, labels, 100, is_rival=False)} == {"even"}


def test_the_batch_norm_prior_counts_as_examples():
    model = nn.BatchNorm1d(1).eval()
    target = Part(torch.tensor([[2.0], [6.0]]), torch.zeros(2))
    rivals.batch_norm(model, target, prior=6)(target)
    assert (model.running_mean.item(), model.running_var.item()) == pytest.approx((1, 1.75))


def test_a_scenario_counts_the_same_however_many_draws_it_has():
    many = [Trial(RUN, "ship", 5, BRIGHT, "even", 9, 20, True)] * 3
    one = Trial(replace(RUN, seed=1), "ship", 5, BRIGHT, "even", -3, 20, False)
    table = tables.all_tables([*many, one])["Contestants at n = 5"]
    assert "| all shifts | +3.00 (-3.0 to +9.0) |" in table
    assert "| shifted draws that lose over 2 | 50.0% |" in table
