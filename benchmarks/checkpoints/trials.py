"""Let the rules pick, over many draws of the target examples, and look up what each pick is worth.

Every function gives {target: {contestant: [target accuracy of each draw's pick]}}.
"""

import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import neural_coherence as nc

from .plan import Target
from .workspace import Workspace

Results = dict[str, dict[str, list[float]]]

SHOWN, DRAWS = 5, 250
LABEL_FREE = ("auto", "retention", "paper", "paper-unweighted", "abe", "entropy", "nuclear-norm", "rankme")
LABELLED = ("auto", "target-val", "nce", "parc", "logme")
COUNTS, LARGE_COUNTS = (1, 2, 3, 4, 20), (100, 500)
AVERAGED_DRAWS = 2  # each one costs a pass over the test set


def rules(workspace: Workspace) -> Results:
    """Every rule, with 5 examples."""
    results = {}
    for target in workspace.run.targets:
        pool, truth = workspace.trajectories[target.name], workspace.truth[target.name]
        results[target.name] = {
            "oracle": [max(truth)],
            "random": truth,
            **{rule: [truth[nc.select_checkpoint(pool, rule).index]] for rule in ("source-val", "last")},
            **_contest(draws(workspace, target, SHOWN, DRAWS), target, truth, LABEL_FREE, LABELLED),
        }
    return results


def counts(workspace: Workspace) -> Results:
    """The paper's Fig. 3: fewer and more examples."""
    results: Results = {target.name: {} for target in workspace.run.targets}
    for target in workspace.run.targets:
        for count in COUNTS:
            results[target.name] |= _at_count(workspace, target, draws(workspace, target, count, DRAWS))
    return results


def large_counts(workspace: Workspace) -> Results:
    """One draw of 100 and of 500 examples, from other datasets only: a source has too few to spare."""
    targets = [target for target in workspace.run.targets if target.dataset != workspace.run.source]

    def pools() -> dict:
        return {target.name: workspace.family.pool(target) for target in targets}

    # Five groups of 100: the first is the draw of 100.
    run, results = workspace.measured("large", pools, groups=LARGE_COUNTS[1] // LARGE_COUNTS[0]), {}
    for target in targets:
        both = (run[target.name].subset([0]), run[target.name])
        results[target.name] = {k: v for one in both for k, v in _at_count(workspace, target, [one]).items()}
    return results


def conditions(workspace: Workspace) -> Results:
    """`auto` with less to go on, and with examples that all share one class."""
    results = {}
    for target in workspace.run.targets:
        truth, some = workspace.truth[target.name], draws(workspace, target, SHOWN, DRAWS // 5)
        changed = {"moments alone": map(_moments_alone, some)}
        changed["no source score"] = (replace(run, source_score=None) for run in some)
        if "loss" in workspace.truth:
            changed["a loss as the score"] = (_with_loss(run, workspace.truth["loss"]) for run in some)
        if target.head == "reuse":
            changed["one class"] = iter(_one_class_draws(workspace, target, len(some)))
        results[target.name] = {
            name: [truth[_pick(unlabelled(run), "auto", target)] for run in runs]
            for name, runs in changed.items()
        }
        if "loss" in workspace.truth:
            results[target.name]["lowest loss"] = [truth[int(np.argmin(workspace.truth["loss"]))]]
    return results


def averages(workspace: Workspace) -> Results:
    """The mean of the best checkpoints' weights, by `auto`'s ranking and by source validation's."""
    results = {}
    for target in workspace.run.targets:
        exam, known = workspace.family.exam(target), {}
        runs = [unlabelled(run) for run in draws(workspace, target, SHOWN, AVERAGED_DRAWS)]
        choices = {
            "auto, averaged": [nc.select_checkpoint(run, head=target.head) for run in runs],
            "source-val, averaged": [nc.select_checkpoint(runs[0], "source-val")],
        }
        results[target.name] = {name: [] for name in choices}
        for name, choice in ((name, choice) for name, some in choices.items() for choice in some):
            chosen = choice.index, frozenset(choice.to_average)
            if chosen not in known:
                with tempfile.TemporaryDirectory() as folder:
                    out = Path(folder) / "mean.safetensors"
                    nc.average(choice, out, model=workspace.family.model)
                    workspace.load(out)
                known[chosen] = exam()
            results[target.name][name].append(known[chosen])
    return results


def draws(workspace: Workspace, target: Target, count: int, total: int) -> list[nc.Trajectories]:
    return list(map(workspace.trajectories[target.name].subset, drawn_rows(workspace, target, count, total)))


def drawn_rows(workspace: Workspace, target: Target, count: int, total: int) -> list[np.ndarray]:
    size, generator = workspace.trajectories[target.name].target_domain.groups, _generator(workspace, target)
    return [generator.choice(size, count, replace=False) for _ in range(total)]


def unlabelled(run: nc.Trajectories) -> nc.Trajectories:
    domain = replace(run.target_domain, labels=None, labels_are_outputs=False)
    return replace(run, target_domains={run.targets[0]: domain})


def _contest(
    runs: Sequence[nc.Trajectories],
    target: Target,
    truth: list[float],
    blind: Sequence[str],
    told: Sequence[str],
) -> dict[str, list[float]]:
    hidden = [unlabelled(run) for run in runs]
    results = {rule: [truth[_pick(run, rule, target)] for run in hidden] for rule in blind}
    shown = hidden if target.kind == "few-shot" else runs  # a few-shot pool comes without labels
    return results | {f"{rule} + labels": [truth[_pick(run, rule, target)] for run in shown] for rule in told}


def _at_count(workspace: Workspace, target: Target, runs: list[nc.Trajectories]) -> dict[str, list[float]]:
    found = _contest(runs, target, workspace.truth[target.name], ("auto", "paper"), ("target-val",))
    return {f"{name} @{runs[0].target_domain.count}": values for name, values in found.items()}


def _pick(run: nc.Trajectories, rule: str, target: Target) -> int:
    """Where a rule is undefined, its user would fall back on source validation, and so does it here."""
    try:
        return nc.select_checkpoint(run, rule, head=target.head).index
    except nc.UndefinedRuleError:
        return run.source_best


def _one_class_draws(workspace: Workspace, target: Target, total: int) -> list[nc.Trajectories]:
    pool, generator = workspace.trajectories[target.name], _generator(workspace, target)
    labels = pool.target_domain.labels
    classes = [rows for label in np.unique(labels) if len(rows := np.flatnonzero(labels == label)) >= SHOWN]
    return [
        pool.subset(generator.choice(classes[i % len(classes)], SHOWN, replace=False)) for i in range(total)
    ]


def _moments_alone(run: nc.Trajectories) -> nc.Trajectories:
    return nc.Trajectories.from_moments(
        steps=run.steps, source=run.source, target=run.target, source_score=run.source_score
    )


def _with_loss(run: nc.Trajectories, losses: list[float]) -> nc.Trajectories:
    return replace(run, source_score=np.array(losses), header=replace(run.header, higher_is_better=False))


def _generator(workspace: Workspace, target: Target) -> np.random.Generator:
    return np.random.default_rng([workspace.run.seed, zlib.crc32(target.name.encode())])
