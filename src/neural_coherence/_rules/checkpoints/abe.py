"""Activation-based early stopping (Guiroy et al. 2022): the one strongest anticorrelation decides."""

import numpy as np

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.paper import by_divergence, strongest
from neural_coherence._rules.rule import Head, Rule, Verdict
from neural_coherence._rules.windows import correlations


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
    goes_by = "the one layer and moment in which source and target are most strongly anticorrelated"
    return by_divergence(run, scores, layers, goes_by)


RULE = Rule(judge)
