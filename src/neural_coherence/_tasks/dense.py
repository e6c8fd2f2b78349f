"""A class at each of many positions. Outputs are probabilities [..., position, class], and 0 at padding."""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import f1, in_parts
from neural_coherence._tasks.response import IGNORED
from neural_coherence._tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor


class Dense(Task):
    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.where(outputs.any(-1), outputs.argmax(-1), IGNORED)

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """Each example's F1, of probabilities. Rare classes weigh more, or the background would decide."""
        totals = consensus.sum((0, 1))
        weights = 1 / (totals + 0.01 * totals.sum() + 1e-9)

        def of(part: np.ndarray) -> np.ndarray:
            return f1(*(one.sum(-2) @ weights for one in (np.sqrt(part * consensus), part, consensus)))

        return in_parts(of, outputs)


def class_counts(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[3, class]: the positions that are rightly predicted as each, that are predicted, and that are it."""
    counts = (labels >= 0) & (predicted >= 0)
    predicted, labels = predicted[counts], labels[counts]
    classes = max(predicted.max(initial=0), labels.max(initial=0)) + 1
    return np.array(
        [np.bincount(one, minlength=classes) for one in (labels[labels == predicted], predicted, labels)]
    )


def probabilities(values: "Tensor") -> "Tensor":
    """From logits along the last axis, unless the model has taken their softmax itself."""
    values = values.float()
    return values if values.min() >= 0 and (values.sum(-1) - 1).abs().max() < 0.01 else values.softmax(-1)
