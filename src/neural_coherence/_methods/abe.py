"""Activation-based early stopping (Guiroy et al. 2022): the one strongest anticorrelation decides."""

import numpy as np

from neural_coherence._methods.paper import CAUTION
from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._methods.windows import correlations
from neural_coherence._trajectories import Trajectories


def judge(run: Trajectories, head: Head) -> Verdict:
    end = run.source_best
    scores, layers = np.full(len(run), -np.inf), np.zeros(len(run.layers))
    scores[end] = 0
    if end > 0:
        points = np.arange(end + 1, 1, -1)[:, None]
        divergence = -correlations(run.source[: end + 1], run.target[: end + 1]).min(-1) * points
        scores[:end] = divergence.max(1)
        strongest = divergence.max(0)
        layers[strongest.argmax()] = max(strongest.max(), 0)
    return Verdict(scores, layers, (CAUTION,))


RULE = Rule(judge)
