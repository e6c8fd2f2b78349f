"""Take one run through every stage, from training to the rules' picks."""

from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np

import neural_coherence as nc

from ..data import Catalog
from . import plan, trials
from .summary import Scenario
from .workspace import Workspace


def examine(run: plan.Run, catalog: Catalog, cache: Path) -> list[Scenario]:
    workspace = Workspace(run, catalog, cache)
    stages = [trials.rules, trials.counts, trials.conditions, trials.averages]
    if run.family == "scratch":  # on a fine-tune, 500 examples a target would double the cost
        stages.append(trials.large_counts)
    results = [
        workspace.kept(f"{stage.__name__}-{_rules_digest()}", partial(stage, workspace)) for stage in stages
    ]
    print(f"done: {run.name}", flush=True)
    return [
        Scenario(
            run,
            target,
            peaks_early=np.argmax(workspace.truth[target.name]) < np.argmax(workspace.truth["accuracy"]),
            accuracies={
                name: draws for result in results for name, draws in result.get(target.name, {}).items()
            },
        )
        for target in run.targets
    ]


def _rules_digest() -> str:
    """Trainings and measurements outlive a change of the rules; their picks must not."""
    package = Path(nc.__file__).parent
    files = [*sorted([*package.glob("_rules/**/*.py"), *package.glob("_tasks/*.py")]), Path(trials.__file__)]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
