"""How to read a model's output, compare it between checkpoints, and score it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from neural_coherence._tasks.arrays import softmax
from neural_coherence._tasks.response import Response

if TYPE_CHECKING:
    from torch import Tensor

VOTE = 10  # a checkpoint's vote is its source accuracy to this power: 7% less accurate, half the vote
AGREEING = "how far each checkpoint's target predictions agree with the whole run's"


class Weighed(NamedTuple):
    """What a target says of each checkpoint."""

    correction: np.ndarray  # [T], to add to the log source score
    parts: Mapping[str, np.ndarray]  # what it came from, as in a `Verdict`


class Task:
    """Outputs are [n, ...] for n examples, and [T, n, ...] over T checkpoints.

    `prior` [T] is each checkpoint's log source score, and `labels` [n, ...] come from `label`.
    """

    name: ClassVar[str]
    metric: ClassVar[str | None] = None  # what `score` is. Without one, no outputs are kept.
    # Against the log source score. Each was chosen on the benchmark's development runs, and is 0 where it
    # did not beat source validation on the test runs.
    weight: ClassVar[float] = 0  # of the agreement, given many unlabeled examples
    labelled_weight: ClassVar[float] = 0  # of what labels say
    has_classes = False  # an example has one of them, which a number or a name gives
    labels_itself = False  # its score needs no labels

    def why_source_decides(self, labelled: bool) -> str | None:
        """Why the default is source validation's pick, if it is."""
        if self.labelled_weight if labelled else self.weight:
            return None
        examples = "labelled" if labelled else "unlabeled"
        return f"no rule on {examples} examples has beaten source validation for the task {self.name}"

    def evidence(self, labelled: bool) -> str:
        """What `weigh` goes by, in words."""
        return f"each checkpoint's {self.metric} on the labelled target examples" if labelled else AGREEING

    def extract(self, response: Response) -> "Tensor":
        """[example, ...], of one shape whatever the batch, and small."""
        raise NotImplementedError

    def standardised(self, outputs: np.ndarray) -> np.ndarray:
        """In the one form that the methods below take, where only all of a set's outputs show it."""
        return outputs

    def labels(
        self, given: Sequence[np.ndarray], shape: tuple[int, ...], lengths: Sequence[int]
    ) -> np.ndarray | None:
        """[example, ...], if all of them fit."""
        labels = [self.label(one, shape, length) for one, length in zip(given, lengths, strict=False)]
        return None if not labels or any(one is None for one in labels) else np.array(labels)

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        """One example's label in the form of a prediction, or None if it cannot be this task's.

        Args:
            shape: Of the model's output for one example.
            length: The example's number of tokens, if it has any.
        """
        return None

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        """Of one checkpoint, in `metric`."""
        raise NotImplementedError

    def consensus(self, outputs: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """[n, ...]: what the run as a whole believes."""
        return voted(outputs, prior)

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """[T, n], from 0 to 1. It is bounded, so that no one example can decide."""
        raise NotImplementedError

    def variety(self, outputs: np.ndarray, prior: np.ndarray) -> float:
        """From 0 to 1. Where all examples get one answer, that may be true, and the consensus says little."""
        return 1

    def weigh(self, outputs: np.ndarray, prior: np.ndarray, labels: np.ndarray | None) -> Weighed:
        """The default rule picks the highest `prior + correction`."""
        count = outputs.shape[1] - 1  # one example alone says nothing
        if labels is None:
            agreement = self.agreement(outputs, self.consensus(outputs, prior))
            return Weighed(self.weight * trust(count) * agreement.mean(1), {"agreement": agreement})
        scores = np.array([self.score(self.predict(one), labels) for one in outputs])
        tamed = scores.clip(min=0) - np.log1p(-scores.clip(max=0))  # R squared has no lower end
        return Weighed(self.labelled_weight * count * tamed, {})


def voted(outputs: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The mean over the checkpoints, in which those that are better on the source count for more."""
    return np.asarray(np.einsum("t,t...->...", softmax(VOTE * prior), outputs))


def trust(count: int) -> float:
    """The weight that so many examples, or labels, earn. Five earn half of it."""
    return count / (count + 5)
