"""One label an example, from a logit for each class.

A shift mostly does two things to a classifier: it adds one and the same bias to the logits of every
example, and that bias jumps from checkpoint to checkpoint. Averaging the logits over the run removes the
jumps, and subtracting their mean over the examples removes the bias. What remains is a good guess at the
labels, to score each checkpoint by.
"""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import centred_rows, in_parts, softmax
from neural_coherence._tasks.response import Response
from neural_coherence._tasks.task import AGREEING, Task, Weighed, trust, voted

if TYPE_CHECKING:
    from torch import Tensor

SOFTENING = 2  # a temperature, so that a near miss counts for more than a confident mistake


class Classification(Task):
    name, metric, has_classes = "classification", "accuracy", True
    weight, labelled_weight = 3, 8

    def evidence(self, labelled: bool) -> str:
        return AGREEING + " and with the labels" * labelled

    def extract(self, response: Response) -> "Tensor":
        return response.output.float()

    def standardised(self, outputs: np.ndarray) -> np.ndarray:
        are_probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=0.01)
        return np.log(np.maximum(outputs, 1e-30)) if are_probabilities else outputs

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(-1))

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        return float((predicted == labels).mean())

    def consensus(self, outputs: np.ndarray, prior: np.ndarray) -> np.ndarray:
        logits = centred_rows(voted(outputs, prior))
        return softmax(logits - logits.mean(0))

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """The Bhattacharyya coefficient."""
        roots = np.sqrt(consensus)
        return in_parts(
            lambda part: np.einsum("tnc,nc->tn", np.sqrt(softmax(part / SOFTENING)), roots), outputs
        )

    def weigh(self, outputs: np.ndarray, prior: np.ndarray, labels: np.ndarray | None) -> Weighed:
        count, guess = outputs.shape[1], self.consensus(outputs, prior)
        if labels is not None:
            # A guess also says which other classes are near, so even true labels do not replace it.
            guess *= 1 - trust(count)
            guess[np.arange(count), labels] += trust(count)
        weight = self.weight * self.variety(outputs, prior) ** 2 if labels is None else self.labelled_weight
        agreement = self.agreement(outputs, guess)
        # The bias that all examples share is estimated from them, which costs one example's evidence.
        correction = weight * trust(count - 1) * agreement.mean(1)
        return Weighed(correction, {"agreement": agreement, "consensus": self.predict(guess)})

    def variety(self, outputs: np.ndarray, prior: np.ndarray) -> float:
        """One less the mean probability of the commonest class. Examples may truly share one."""
        return 1 - float(voted(in_parts(lambda part: softmax(part).mean(1), outputs), prior).max())
