"""How well a new head would fit the target's labels, each from [T, n, width] and [n] to [T]."""

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._rules.checkpoints.shortlist import Need, shortlist_rule
from neural_coherence._tasks.arrays import centred_rows, unit

PARC_COMPONENTS = 32
# LogME's prior variance over noise variance, for features of unit mean energy. Bounded, since a few
# examples are fitted exactly and the evidence would otherwise have no maximum.
RATIOS = np.logspace(-3, 4, 29)


def negative_conditional_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """NCE (Tran et al. 2019): minus the entropy of the target label, given the predicted source label."""
    predicted = logits.argmax(-1)
    same_prediction = predicted[:, :, None] == predicted[:, None]
    likelihood = (same_prediction & (labels[:, None] == labels)).sum(-1) / same_prediction.sum(-1)
    return np.asarray(np.log(likelihood).mean(-1).round(12))  # so that equal scores tie


def pairwise_correlation(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """PARC (Bolya et al. 2021): do examples of one class have more alike features than others?"""
    first, second = np.triu_indices(len(labels), 1)
    same_class = (labels[first] == labels[second]).astype(float)
    if not same_class.any() or same_class.all():
        raise UndefinedRuleError("it needs two examples that share a label, and two that do not")
    centred = features - features.mean(1, keepdims=True, dtype=float)
    values, vectors = np.linalg.eigh(centred @ centred.mT)
    # Whitening all n - 1 components would make all examples equally far apart, so half are kept at most.
    kept = min(PARC_COMPONENTS, max(2, len(labels) // 2), features.shape[2])
    points = vectors[..., -kept:] * (values[:, None, -kept:] > 0)
    points = unit(centred_rows(points) if kept > 2 else points)
    ranks = (points @ points.mT)[:, first, second].argsort(-1).argsort(-1).astype(float)
    return np.asarray((unit(centred_rows(ranks)) @ unit(centred_rows(same_class))).round(12))  # Spearman


def log_evidence(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """LogME (You et al. 2021): the evidence of a Bayesian linear head, per example and class."""
    features = features.astype(float)
    values, vectors = np.linalg.eigh(features @ features.mT)
    values = np.maximum(values, 0) / np.maximum(values.mean(-1, keepdims=True), 1e-30)
    projected = (vectors.mT @ (labels[:, None] == np.unique(labels))) ** 2  # [T, n, class]
    variances = 1 + RATIOS[:, None] * values[:, None]  # [T, ratio, n]
    noise = (1 / variances) @ projected / len(labels)  # the best noise variance has a closed form
    evidence = -0.5 * (np.log(2 * np.pi * np.e * noise) + np.log(variances).mean(-1, keepdims=True))
    return np.asarray(evidence.max(1).mean(-1))


_LABELLED = Need.LABELS, Need.TWO_EXAMPLES
NCE = shortlist_rule(
    negative_conditional_entropy,
    "how well the predicted classes tell the target's labels",
    Need.LOGITS,
    *_LABELLED,
)
PARC = shortlist_rule(
    pairwise_correlation,
    "whether target examples with one label have alike features",
    Need.FEATURES,
    Need.LABELS,
)
LOGME = shortlist_rule(
    log_evidence, "how well a linear head fits the target's labels", Need.FEATURES, *_LABELLED
)
