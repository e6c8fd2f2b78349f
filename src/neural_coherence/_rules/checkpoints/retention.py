"""Retention: source accuracy, less a penalty where target examples collapse together in deep layers."""

from dataclasses import replace

import numpy as np

from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.explaining import corrected
from neural_coherence._rules.checkpoints.prior import source_prior
from neural_coherence._rules.checkpoints.source_only import by_source
from neural_coherence._rules.rule import Head, Rule, Verdict

FLOOR = 1e-4  # a spread below this is rounding error
WEIGHT = 0.25  # halving the target's spread costs as much as a sixth of the source accuracy
DEEP_SPREAD = "the target's spread in the deep layers"
NO_SPREAD = Note(
    Kind.NO_EVIDENCE,
    "The target has no two different examples to compare, so the source score alone decided.",
)


def log_spread(moments: np.ndarray) -> np.ndarray:
    """[T, L]: log(1 - m2/m3), the share of a layer's energy that tells examples apart."""
    m2, m3 = moments[..., 1], moments[..., 2]
    return np.asarray(np.log(np.maximum(1 - np.divide(m2, m3, out=np.ones_like(m3), where=m3 > 0), FLOOR)))


def has_spread(moments: np.ndarray) -> np.ndarray:
    return np.asarray(moments[..., 1] < (1 - FLOOR) * moments[..., 2])


def retained(run: Trajectories) -> np.ndarray:
    """[T, L]: the log of the target's spread over the source's."""
    return np.asarray(log_spread(run.target) - log_spread(run.source))


def with_spread(run: Trajectories, verdict: Verdict, kept: np.ndarray) -> Verdict:
    """`kept` is what the rule read of `retained`. Layers do not decide a pick that won on the source."""
    pick, usual, target = verdict.scores.argmax(), run.source_best, verdict.parts["target"]
    return replace(
        verdict,
        parts={**verdict.parts, "spread": kept},
        layer_weights=kept[pick] - kept[usual],
        layers_decided=bool(target[pick] > target[usual]),
    )


def judge(run: Trajectories, head: Head) -> Verdict:
    if not has_spread(run.target).any():
        return replace(by_source(run), warnings=(NO_SPREAD,))
    kept = retained(run)
    deep = np.arange(len(run.layers)) >= len(run.layers) - max(1, 2 * len(run.layers) // 3)
    penalty = WEIGHT * np.minimum(0, kept[:, deep].mean(1))
    return with_spread(run, corrected(run, source_prior(run), penalty, DEEP_SPREAD), deep * kept)


RULE = Rule(judge)
