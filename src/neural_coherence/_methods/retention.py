"""Retention: source accuracy, less a penalty where target examples collapse together in deep layers."""

import numpy as np

from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._trajectories import Trajectories

FLOOR = 1e-4  # a spread below this is rounding error
WEIGHT = 0.25


def log_spread(moments: np.ndarray) -> np.ndarray:
    """[T, L]: log(1 - m2/m3), the share of a layer's energy that tells examples apart."""
    shared = np.divide(
        moments[..., 1], moments[..., 2], out=np.ones(moments.shape[:-1]), where=moments[..., 2] > 0
    )
    logs: np.ndarray = np.log(np.maximum(1 - shared, FLOOR))
    return logs


def judge(run: Trajectories, head: Head) -> Verdict:
    target = log_spread(run.target)
    if run.source_score is None or not run.higher_is_better or run.merit.min() < 0:
        return Verdict(run.merit, warnings=("Retention needs an accuracy, so the source alone decided.",))
    if (target == np.log(FLOOR)).all():
        return Verdict(
            run.merit,
            warnings=("Retention needs two different target examples, so the source alone decided.",),
        )
    deep = np.arange(len(run.layers)) >= len(run.layers) - max(1, 2 * len(run.layers) // 3)
    retained = (target - log_spread(run.source)) * deep
    scores = np.log(np.maximum(run.merit, 1e-12)) + WEIGHT * np.minimum(0, retained.sum(1) / deep.sum())
    return Verdict(scores, retained[scores.argmax()] - retained[run.source_best])


RULE = Rule(judge)
