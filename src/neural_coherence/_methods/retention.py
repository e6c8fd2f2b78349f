"""Retention: source accuracy, less a penalty where target examples collapse together in deep layers."""

import numpy as np

from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._methods.standing import standing
from neural_coherence._trajectories import Trajectories

FLOOR = 1e-4  # a spread below this is rounding error
WEIGHT = 0.25  # halving the target's spread costs as much as a sixth of the source accuracy
NO_SPREAD = "The target has no two different examples to compare, so the source score alone decided."


def log_spread(moments: np.ndarray) -> np.ndarray:
    """[T, L]: log(1 - m2/m3), the share of a layer's energy that tells examples apart."""
    m2, m3 = moments[..., 1], moments[..., 2]
    logs: np.ndarray = np.log(np.maximum(1 - np.divide(m2, m3, out=np.ones_like(m3), where=m3 > 0), FLOOR))
    return logs


def has_spread(run: Trajectories) -> bool:
    return bool((run.target[..., 1] < (1 - FLOOR) * run.target[..., 2]).any())


def retained(run: Trajectories) -> np.ndarray:
    """[T, L]: the log of the target's spread over the source's."""
    kept: np.ndarray = log_spread(run.target) - log_spread(run.source)
    return kept


def judge(run: Trajectories, head: Head) -> Verdict:
    if not has_spread(run):
        return Verdict(run.merit, warnings=(NO_SPREAD,))
    kept = retained(run)
    deep = np.arange(len(run.layers)) >= len(run.layers) - max(1, 2 * len(run.layers) // 3)
    scores = standing(run) + WEIGHT * np.minimum(0, kept[:, deep].mean(1))
    return Verdict(scores, deep * (kept[scores.argmax()] - kept[run.source_best]))


RULE = Rule(judge)
