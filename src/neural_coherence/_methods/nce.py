"""NCE (Tran et al. 2019): minus the entropy of the target label, given the predicted source label."""

import numpy as np

from neural_coherence._methods.rule import Need, rival


def negative_conditional_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    predicted = logits.argmax(-1)
    same_prediction = predicted[:, :, None] == predicted[:, None]
    same_label = labels[:, None] == labels
    likelihood = (same_prediction & same_label).sum(-1) / same_prediction.sum(-1)
    score: np.ndarray = np.log(likelihood).mean(-1).round(12)  # so that equal scores tie
    return score


RULE = rival(negative_conditional_entropy, "logits", needs=(Need.LOGITS, Need.LABELS, Need.TWO_EXAMPLES))
