"""Any number of labels an example, from a logit for each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import f1, in_parts, sigmoid
from neural_coherence._tasks.response import Response
from neural_coherence._tasks.task import Task, voted

if TYPE_CHECKING:
    from torch import Tensor


class MultiLabel(Task):
    name, metric = "multi-label", "F1"
    labelled_weight = 0.05

    def extract(self, response: Response) -> "Tensor":
        return response.logits

    def labels(
        self, given: Sequence[np.ndarray], shape: tuple[int, ...], lengths: Sequence[int]
    ) -> np.ndarray | None:
        """Multi-hot rows, or lists of indices, which show by their unlike lengths."""
        outputs = np.arange(shape[0])
        if len({one.size for one in given}) > 1 and all(np.isin(one, outputs).all() for one in given):
            given = [np.isin(outputs, one) for one in given]
        return super().labels(given, shape, lengths)

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        fits = given.size == shape[0] and np.isin(given, (0, 1)).all()
        return given.ravel().astype(int) if fits else None

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > 0

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        """Micro F1."""
        return float(f1((predicted * labels).sum(), predicted.sum(), labels.sum()))

    def consensus(self, outputs: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return sigmoid(voted(outputs, prior))

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """Each example's F1, of probabilities. The many labels that both leave out count for nothing."""

        def of(part: np.ndarray) -> np.ndarray:
            shares = sigmoid(part)
            return f1(np.sqrt(shares * consensus).sum(-1), shares.sum(-1), consensus.sum(-1))

        return in_parts(of, outputs)
