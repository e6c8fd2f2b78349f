"""One label an example, from a logit for each class.

A shift mostly does two things to a classifier: it adds one and the same bias to the logits of every
example, and that bias jumps from checkpoint to checkpoint. Averaging the logits over the run removes the
jumps, and subtracting their mean over the examples removes the bias. What remains is a good guess at the
labels, to score each checkpoint by.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import centred_rows, in_parts, softmax
from neural_coherence._tasks.task import Task, as_rows, trust

if TYPE_CHECKING:
    from torch import Tensor

VOTE = 10  # a checkpoint's vote is its source accuracy to this power: 7% less accurate, half the vote
SOFTENING = 2  # a temperature, so that a near miss counts for more than a confident mistake


class Classification(Task):
    name = "classification"

    def extract(self, returned: object, count: int) -> "Tensor | None":
        if isinstance(returned, Mapping):
            returned = returned.get("logits")
        elif isinstance(returned, tuple | list) and returned:
            returned = returned[0]
        return as_rows(returned, count)

    def fits(self, width: int, head_sizes: Collection[int]) -> bool:
        """An embedding has the shape of logits too, but only logits come from a weight for each class."""
        return width > 1 and width in head_sizes

    def standardised(self, outputs: np.ndarray) -> np.ndarray:
        are_probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=0.01)
        return np.log(np.maximum(outputs, 1e-30)) if are_probabilities else outputs

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(-1))

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.asarray((predicted == labels).mean(-1))

    def consensus(self, outputs: np.ndarray, prior: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        logits = centred_rows(np.einsum("t,tnc->nc", softmax(VOTE * prior), outputs))
        guess = softmax(logits - logits.mean(0))
        if labels is not None:
            # A guess also says which other classes are near, so even true labels do not replace it.
            guess *= 1 - trust(len(labels))
            guess[np.arange(len(labels)), labels] += trust(len(labels))
        return guess

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """The Bhattacharyya coefficient."""
        roots = np.sqrt(consensus)
        return in_parts(
            lambda part: np.einsum("tnc,nc->tn", np.sqrt(softmax(part / SOFTENING)), roots), outputs
        )

    def variety(self, outputs: np.ndarray, prior: np.ndarray) -> float:
        """One less the mean probability of the commonest class."""
        return 1 - float(
            (softmax(VOTE * prior) @ in_parts(lambda part: softmax(part).mean(1), outputs)).max()
        )
