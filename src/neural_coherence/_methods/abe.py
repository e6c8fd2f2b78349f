"""Activation-based early stopping (Guiroy et al. 2022): the one strongest anticorrelation decides."""

import numpy as np

from neural_coherence._methods.paper import CAUTION
from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._methods.windows import correlations, strongest
from neural_coherence._trajectories import Trajectories


def judge(run: Trajectories, head: Head) -> Verdict:
    end = run.source_best
    scores, layers = np.full(len(run), -np.inf), np.zeros(len(run.layers))
    scores[end] = 0
    if end > 0:
        points = np.arange(end + 1, 1, -1)[:, None]
        divergence = strongest(run, lambda source, target: -correlations(source, target)) * points
        scores[:end] = divergence.max(1)
        by_layer = divergence.max(0)
        layers[by_layer.argmax()] = max(by_layer.max(), 0)
    return Verdict(scores, layers, (CAUTION,))


RULE = Rule(judge)
