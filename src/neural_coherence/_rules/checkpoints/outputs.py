"""Plain scores of the model's last values on the target, each from [T, n, width] to [T]."""

import numpy as np

from neural_coherence._rules.checkpoints.shortlist import Need, shortlist_rule
from neural_coherence._tasks.arrays import softmax


def confidence(logits: np.ndarray) -> np.ndarray:
    """Minus the mean entropy."""
    shares = softmax(logits)
    return np.asarray((shares * np.log(np.where(shares > 0, shares, 1))).sum(-1).mean(-1))


def nuclear_norm(logits: np.ndarray) -> np.ndarray:
    """High when predictions are both confident and diverse (Deng et al. 2023)."""
    return np.asarray(np.linalg.svd(softmax(logits), compute_uv=False).sum(-1))


def effective_rank(features: np.ndarray) -> np.ndarray:
    """RankMe (Garrido et al. 2023). It is at most n."""
    features = features.astype(float)
    count, width = features.shape[1:]
    gram = features @ features.mT if count <= width else features.mT @ features
    values = np.sqrt(np.maximum(np.linalg.eigvalsh(gram), 0)) + 1e-12
    shares = values / values.sum(-1, keepdims=True)
    return np.asarray(np.exp(-(shares * np.log(shares)).sum(-1)))


def accuracy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.asarray((logits.argmax(-1) == labels).mean(-1))


_OWN_HEAD = Need.LOGITS, Need.SAME_HEAD
ENTROPY = shortlist_rule(confidence, "how confident the predictions on the target are", *_OWN_HEAD)
NUCLEAR_NORM = shortlist_rule(
    nuclear_norm, "how confident and how diverse the predictions on the target are", *_OWN_HEAD
)
RANKME = shortlist_rule(
    effective_rank, "the effective rank of the target's features", Need.FEATURES, Need.TWO_EXAMPLES
)
TARGET_VALIDATION = shortlist_rule(
    accuracy, "the accuracy on the labelled target examples", *_OWN_HEAD, Need.LABELS, Need.SHARED_LABELS
)
