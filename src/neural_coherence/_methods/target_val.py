"""Target-Val: accuracy on the few labelled target examples."""

import numpy as np

from neural_coherence._methods.rule import Need, rival


def accuracy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    score: np.ndarray = (logits.argmax(-1) == labels).mean(-1)
    return score


RULE = rival(accuracy, "logits", needs=(Need.LOGITS, Need.SAME_HEAD, Need.LABELS, Need.SHARED_LABELS))
