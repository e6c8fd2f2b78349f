"""Take one run through every stage, from training to the rules' picks."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..data import Catalog
from . import plan, trials
from .summary import Scenario
from .workspace import Workspace


def examine(run: plan.Run, catalog: Catalog, cache: Path) -> list[Scenario]:
    stages = [trials.rules, trials.counts, trials.conditions, trials.averages]
    if run.family == "scratch":  # on a fine-tune, 500 examples a target would double the cost
        stages.append(trials.large_counts)
    return scenarios_of(Workspace(run, catalog, cache), stages)


def scenarios_of(
    workspace: Workspace, stages: Sequence[Callable[[Workspace], trials.Results]]
) -> list[Scenario]:
    results = [workspace.picked(stage.__name__, partial(stage, workspace)) for stage in stages]
    print(f"done: {workspace.run.name}", flush=True)
    return [
        Scenario(
            workspace.run,
            target,
            peaks_early=np.argmax(workspace.truth[target.name]) < np.argmax(workspace.truth["accuracy"]),
            accuracies={
                name: draws for result in results for name, draws in result.get(target.name, {}).items()
            },
        )
        for target in workspace.run.targets
    ]
