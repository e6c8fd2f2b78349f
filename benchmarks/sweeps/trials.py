"""Shows each draw to the library's rules, and looks up what their picks really score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

import neural_coherence as nc
from neural_coherence._results.domain import Domain
from neural_coherence._results.trajectories import TARGET

from ..data import Catalog
from . import backbones
from .draws import draws
from .plan import Sweep
from .workspace import Workspace, accuracies

# A contestant's rule, and whether it sees the target's labels.
CONTESTANTS = {
    "auto": ("auto", False),
    "nuclear-norm": ("nuclear-norm", False),
    "entropy": ("entropy", False),
    "auto with labels": ("auto", True),
    "target-val": ("target-val", True),
}
FOR_A_NEW_HEAD = {
    "auto": ("auto", False),
    "rankme": ("rankme", False),
    "auto with labels": ("auto", True),
    "logme": ("logme", True),
}
BACKBONES_AT_ONCE = 4


@dataclass(frozen=True)
class Trial:
    """One draw. Gains are points of accuracy over source validation's pick among all the runs."""

    sweep: str
    target: str
    mix: str
    n: int
    gains: dict[str, float]  # by contestant


def examine(sweep: Sweep, catalog: Catalog, folder: Path) -> list[Trial]:
    workspaces = [Workspace(run, catalog, folder) for run in sweep.runs]
    answers = [one.answers(sweep.targets) for one in workspaces]
    diagnoses = [one.diagnoses(sweep.targets) for one in workspaces]
    scores, trials = [accuracies(one, "validation") for one in answers], []
    for target in sweep.targets:
        truths = [accuracies(one, f"{target.name}/test") for one in answers]
        labels, aligned = answers[0][f"{target.name}/pool/labels"], set()
        for index, (mix, rows) in enumerate(draws(target.name, labels)):
            runs = [
                _run(
                    score, labels[rows], found[target.name][index], logits=own[f"{target.name}/pool"][:, rows]
                )
                for score, found, own in zip(scores, diagnoses, answers, strict=True)
            ]
            picks = dict(_picks(runs, CONTESTANTS, "reuse"))
            gains = _gains(picks, truths)
            if mix == "even" and target.kind != "no-shift" and len(rows) not in aligned:
                aligned.add(len(rows))  # one draw of each size, since aligning is slow
                usual, ours = (
                    workspaces[run].aligned(checkpoint, target, rows)
                    for run, checkpoint in (picks["source-val"], picks["auto"])
                )
                unaligned = truths[picks["source-val"][0]][picks["source-val"][1]]
                gains |= {"source-val, aligned": usual - unaligned, "ship": ours - unaligned}
            trials.append(Trial(sweep.source, target.name, mix, len(rows), gains))
    return trials


def examine_backbones(split: str, catalog: Catalog, folder: Path) -> list[Trial]:
    """Every choice of four of the backbones, so that no one that is best on everything decides."""
    targets = backbones.TARGETS[split]
    found = [backbones.features_of(name, targets, catalog, folder) for name in backbones.BACKBONES[split]]
    trials = []
    for target in targets:
        labels = found[0][f"{target}/labels"]
        for rows in (rows for mix, rows in draws(target, labels) if mix == "even"):
            for some in combinations(found, BACKBONES_AT_ONCE):
                runs = [
                    _run(one["source"].reshape(1), labels[rows], features=one[f"{target}/pool"][None, rows])
                    for one in some
                ]
                truths = [one[f"{target}/accuracy"].reshape(1) for one in some]
                gains = _gains(dict(_picks(runs, FOR_A_NEW_HEAD, "new")), truths)
                trials.append(Trial(target, target, "even", len(rows), gains))
    return trials


def _run(
    scores: np.ndarray, labels: np.ndarray, found: Sequence | None = None, **kept: np.ndarray
) -> nc.Trajectories:
    """What `nc.measure` gives, less the moments, which these rules do not read."""
    moments = np.ones((len(scores), 1, 4))
    run = nc.Trajectories.from_moments(
        steps=range(len(scores)), source=moments, target=moments, source_score=scores
    )
    run = replace(
        run, target_domains={TARGET: Domain(moments, len(labels), labels, "logits" in kept, **kept)}
    )
    if found is None:
        return run
    kind, evidence, expected, measured = found
    diagnosis = nc.Diagnosis(kind, evidence, len(labels), {}, source_score=measured, score=expected)
    return replace(run, diagnoses={run.source_best: {TARGET: diagnosis}})


def _picks(
    runs: list[nc.Trajectories], contestants: dict, head: str
) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each contestant's run and checkpoint."""
    unlabeled = [
        replace(
            run, target_domains={TARGET: replace(run.target_domain, labels=None, labels_are_outputs=False)}
        )
        for run in runs
    ]
    for name, (method, has_labels) in {"source-val": ("source-val", False), **contestants}.items():
        choice = nc.select_checkpoint(dict(enumerate(runs if has_labels else unlabeled)), method, head=head)
        yield name, (int(choice.name), choice.step)


def _gains(picks: dict[str, tuple[int, int]], truths: list[np.ndarray]) -> dict[str, float]:
    scored = {name: truths[run][checkpoint] for name, (run, checkpoint) in picks.items()}
    scored["oracle"] = max(one.max() for one in truths)
    usual = scored.pop("source-val")
    return {name: float(accuracy - usual) for name, accuracy in scored.items()}
