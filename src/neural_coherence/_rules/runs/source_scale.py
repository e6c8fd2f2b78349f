"""Several runs' source scores on one scale, although their trainers log different things."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neural_coherence._display.text import first_of
from neural_coherence._results.metric_names import is_accuracy, is_loss, kind, qualifiers
from neural_coherence._results.trajectories import COMPUTED, Trajectories
from neural_coherence._rules.checkpoints.prior import log_scale, source_prior

ACCURACY = "accuracy"
MISMATCH = 0.15  # a logged accuracy this far from the measured one is of other data, or in other units
A_SHARE, PER_CENT = (
    (0.3, 1),
    10,
)  # a run's best score looks like a share in this range, or per cent above this


class SourceScale(NamedTuple):
    prior: np.ndarray  # [checkpoint], run after run, on the scale of a log accuracy; the best has 0
    name: str | None  # in words. Without one, the prior orders checkpoints only within each run
    conflict: str | None = None  # why the runs' scores cannot be compared, though some have one


def common_scale(runs: Mapping[str, Trajectories]) -> SourceScale:
    """The logged scores if they are of one kind, and else the accuracy on the labelled source examples."""
    all_of = list(runs.values())
    logged, measured = _logged(all_of), [run.diagnosis and run.diagnosis.source_score for run in all_of]
    first = all_of[0]
    if None not in measured and not (logged and _agree(first, logged, np.array(measured))):
        anchors = np.log(np.maximum(np.array(measured), 1e-6))
        prior = np.concatenate([source_prior(run) + at for run, at in zip(all_of, anchors, strict=True)])
        return SourceScale(prior - prior.max(), "accuracy on the labelled source examples")
    if logged:
        name = ACCURACY if _kind(first) == ACCURACY else first.header.metric or "source score"
        return SourceScale(log_scale(np.concatenate(logged), first.higher_is_better), name)
    within = np.concatenate([source_prior(run) for run in all_of])
    if all(run.source_score is None for run in all_of):
        return SourceScale(within, None)
    return SourceScale(within, None, first_of([f"{name} has {_best(run)}" for name, run in runs.items()], 6))


def _logged(runs: Sequence[Trajectories]) -> list[np.ndarray] | None:
    """Turned so that higher is better, and an accuracy as a share. None unless they are of one kind."""
    if any(run.source_score is None for run in runs):
        return None
    if len({(_kind(run), run.higher_is_better) for run in runs}) > 1:
        return None
    scores = []
    for run in runs:
        # A run that failed may have under 1 per cent, so the unit is read from all runs that share the name.
        bests = [one.oriented_score.max() for one in runs if one.header.metric == run.header.metric]
        if max(bests) > PER_CENT and any(A_SHARE[0] < best <= A_SHARE[1] for best in bests):
            return None
        scores.append(run.oriented_score / (100 if _kind(run) == ACCURACY and max(bests) > 1 else 1))
    return scores


def _agree(run: Trajectories, logged: Sequence[np.ndarray], measured: np.ndarray) -> bool:
    """Whether the logs stand. Losses do not: each run may smooth, weigh or regularise its own."""
    if _kind(run) == ACCURACY:
        return bool(np.ptp([one.max() for one in logged] - measured) < MISMATCH)
    return not is_loss(run.header.metric or "")


def _kind(run: Trajectories) -> str:
    metric = (run.header.metric or "").removesuffix(COMPUTED)
    return ACCURACY if is_accuracy(metric) else " ".join(kind(metric) + qualifiers(metric))


def _best(run: Trajectories) -> str:
    if run.source_score is None:
        return "none"
    return f"{run.header.metric or 'a score of'} {run.source_score[run.source_best]:.4g}"
