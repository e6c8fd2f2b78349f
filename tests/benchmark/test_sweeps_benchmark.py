"""The benchmark of sweeps on a small stand-in, and its plan."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from benchmark.test_shipping_benchmark import BRIGHT, CLEAN, RUN, write_colours

import neural_coherence as nc
from benchmarks.checkpoints.plan import Sizes
from benchmarks.data import Catalog
from benchmarks.sweeps import draws, plan, tables, trials
from benchmarks.sweeps.workspace import Workspace, accuracies


def test_the_replay_picks_what_the_library_picks(tmp_path, monkeypatch):
    write_colours(tmp_path)
    monkeypatch.setattr(draws, "COUNTS", {20: 2})
    run = replace(RUN, steps=24, checkpoints=6, sizes=Sizes(test=40, validation=128, pool=40, train=90))
    runs = run, replace(run, network="resnet_group", seed=1)
    places = Catalog(tmp_path), tmp_path / "cache"
    found = trials.examine(plan.Sweep("colours", runs, (CLEAN, BRIGHT)), *places)
    replayed = next(one for one in found if one.target == BRIGHT.name)

    measured, truths = {}, {}
    for workspace in (Workspace(one, *places) for one in runs):
        answers, pool, source = (
            workspace.answers(()),
            workspace.splits.pool(BRIGHT),
            workspace.splits.validation,
        )
        _, rows = next(draws.draws(BRIGHT.name, pool.labels.numpy()))
        truths[workspace.run.name] = accuracies(answers, f"{BRIGHT.name}/test")
        measured[workspace.run.name] = nc.measure(
            workspace.network,
            workspace.checkpoints,
            source=(source.inputs, source.labels),
            target=pool.inputs[torch.from_numpy(rows)],
            source_score=accuracies(answers, "validation").tolist(),
        )
    choice = nc.select_checkpoint(measured)
    ours, usual = (truths[one.name][one.within.index] for one in (choice, choice.source_val))
    assert replayed.gains["auto"] == pytest.approx(ours - usual)
    assert replayed.gains["oracle"] == pytest.approx(np.max([*truths.values()]) - usual)
    assert "| ship |" in tables.contestants(found)


def test_the_splits_share_no_source():
    development, test = plan.sweeps("development"), plan.sweeps("test")
    assert not {one.source for one in development} & {one.source for one in test}
    assert {len({run.name for run in one.runs}) for one in development + test} == {plan.RUNS}
