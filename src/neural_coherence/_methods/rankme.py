"""RankMe (Garrido et al. 2023): the effective rank of the target's features. It is at most n."""

import numpy as np

from neural_coherence._methods.rule import Need, rival


def effective_rank(features: np.ndarray) -> np.ndarray:
    """[T, n, width] -> [T]"""
    features = features.astype(float)
    count, width = features.shape[1:]
    gram = features @ features.mT if count <= width else features.mT @ features
    values = np.sqrt(np.maximum(np.linalg.eigvalsh(gram), 0)) + 1e-12
    shares = values / values.sum(-1, keepdims=True)
    rank: np.ndarray = np.exp(-(shares * np.log(shares)).sum(-1))
    return rank


RULE = rival(effective_rank, "features", needs=(Need.FEATURES, Need.TWO_EXAMPLES))
