"""LogME (You et al. 2021): the evidence of a Bayesian linear head on the target's features."""

import numpy as np

from neural_coherence._methods.rule import Need, rival

# Prior variance over noise variance, for features of unit mean energy. Bounded, since a few examples
# are fitted exactly and the evidence would otherwise have no maximum.
RATIOS = np.logspace(-3, 4, 29)


def log_evidence(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Per example, and averaged over the classes."""
    count = len(labels)
    features = features.astype(float)
    values, vectors = np.linalg.eigh(features @ features.mT)
    values = np.maximum(values, 0) / np.maximum(values.mean(-1, keepdims=True), 1e-30)
    projected = (vectors.mT @ (labels[:, None] == np.unique(labels))) ** 2  # [T, n, class]
    variances = 1 + RATIOS[:, None] * values[:, None]  # [T, ratio, n]
    noise = (1 / variances) @ projected / count  # the best noise variance has a closed form
    evidence = -0.5 * (np.log(2 * np.pi * np.e * noise) + np.log(variances).mean(-1, keepdims=True))
    score: np.ndarray = evidence.max(1).mean(-1)
    return score


RULE = rival(log_evidence, "features", needs=(Need.FEATURES, Need.LABELS, Need.TWO_EXAMPLES))
