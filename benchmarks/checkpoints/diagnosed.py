"""Draws of target examples as `auto` meets them in use: unlabeled, and each with its own shift test."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import neural_coherence as nc
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._settings import ProbeSettings
from neural_coherence._shift.diagnosing import diagnose_measured

from .trials import SHOWN, drawn_rows, draws, unlabelled
from .workspace import Workspace, digest


def diagnosed_draws(workspace: Workspace, total: int, at: Iterable[int]) -> dict[str, list[nc.Trajectories]]:
    """By the targets' names, tested at the checkpoints with these indices."""
    name = f"shifts-{total}-{digest('_shift', '_rules/shift')}"
    tests = {
        int(workspace.trajectories.steps[index]): workspace.kept(
            f"{name}-{index}", partial(_tests, workspace, total, index)
        )
        for index in at
    }

    def diagnosed(run: nc.Trajectories, number: int) -> nc.Trajectories:
        (target,) = run.targets
        diagnoses = {
            step: {target: Diagnosis(*found[key], SHOWN, {})}
            for step, found in tests.items()
            if (key := f"{target} {number}") in found
        }
        # Without paths, no pick has to look at a hundred files.
        return replace(unlabelled(run), diagnoses=diagnoses, paths=(None,) * len(run))

    return {
        target.name: list(map(diagnosed, draws(workspace, target, SHOWN, total), range(total)))
        for target in workspace.run.targets
    }


def _tests(workspace: Workspace, total: int, index: int) -> dict[str, tuple[str, float]]:
    """Each draw's kind of shift, and the evidence. Under a new head no rule reads them."""
    family, examples = workspace.family, {}
    for target in workspace.run.targets:
        if target.head == "reuse":
            pool = family.pool(target).inputs
            for number, rows in enumerate(drawn_rows(workspace, target, SHOWN, total)):
                examples[f"{target.name} {number}"] = pool[rows]
    if not examples:
        return {}
    workspace.load(workspace.checkpoints[index])
    settings = ProbeSettings(precision="float32")
    found = diagnose_measured(Measurement(BuiltModel(family.model), family.source(), examples, settings))
    return {key: (one.kind, one.evidence) for key, one in found.items()}
