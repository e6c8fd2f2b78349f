"""Rules that read the model's predictions on the target, without labels."""

import numpy as np

from neural_coherence._methods.rule import Need, rival


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    logs: np.ndarray = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return logs


def softmax(logits: np.ndarray) -> np.ndarray:
    shares: np.ndarray = np.exp(logits - logits.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    return shares


def confidence(logits: np.ndarray) -> np.ndarray:
    """Minus the mean entropy."""
    logs = log_softmax(logits)
    score: np.ndarray = (np.exp(logs) * logs).sum(-1).mean(-1)
    return score


def nuclear_norm(logits: np.ndarray) -> np.ndarray:
    """High when predictions are both confident and diverse (Deng et al. 2023)."""
    score: np.ndarray = np.linalg.svd(softmax(logits), compute_uv=False).sum(-1)
    return score


ENTROPY = rival(confidence, "logits", needs=(Need.LOGITS, Need.SAME_HEAD))
NUCLEAR_NORM = rival(nuclear_norm, "logits", needs=(Need.LOGITS, Need.SAME_HEAD))
