"""PARC (Bolya et al. 2021): do examples of one class have more alike features than others?"""

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._methods.rule import Need, rival

COMPONENTS = 32


def pairwise_correlation(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(len(labels), 1)
    same_class = (labels[first] == labels[second]).astype(float)
    if not same_class.any() or same_class.all():
        raise UndefinedRuleError("it needs two examples that share a label, and two that do not")
    centred = features - features.mean(1, keepdims=True, dtype=float)
    values, vectors = np.linalg.eigh(centred @ centred.mT)
    # Whitening all n - 1 components would make all examples equally far apart, so half are kept at most.
    kept = min(COMPONENTS, max(2, len(labels) // 2), features.shape[2])
    points = _unit(vectors[..., -kept:] * (values[:, None, -kept:] > 0), centre=kept > 2)
    likeness = (points @ points.mT)[:, first, second]
    ranks = likeness.argsort(-1).argsort(-1).astype(float)
    score: np.ndarray = (_unit(ranks) @ _unit(same_class)).round(12)  # Spearman; equal scores tie
    return score


def _unit(rows: np.ndarray, centre: bool = True) -> np.ndarray:
    rows = rows - rows.mean(-1, keepdims=True) * centre
    scaled: np.ndarray = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
    return scaled


RULE = rival(pairwise_correlation, "features", needs=(Need.FEATURES, Need.LABELS))
