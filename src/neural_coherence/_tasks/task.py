"""How to extract a model's output, compare it between checkpoints, and score it."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # selecting from a stored result does without torch
    from torch import Tensor


class Task(ABC):
    """Outputs are [n, width] for n examples, and [T, n, width] over T checkpoints."""

    name: str

    @abstractmethod
    def extract(self, returned: object, count: int) -> "Tensor | None":
        """The outputs of `count` examples in what the model returned, if it holds any."""

    @abstractmethod
    def fits(self, width: int, head_sizes: Collection[int]) -> bool:
        """Whether outputs of this width are this task's, given the sizes of the model's last weights."""

    def standardised(self, outputs: np.ndarray) -> np.ndarray:
        """In the one form that the methods below take, where models differ in it."""
        return outputs

    @abstractmethod
    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """[..., n]: the answers, in the form of labels."""

    @abstractmethod
    def score(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[...]: how good the answers are. Higher is better."""

    @abstractmethod
    def consensus(self, outputs: np.ndarray, prior: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """[n, width]: what the run as a whole believes. `prior` [T] is each checkpoint's log source score."""

    @abstractmethod
    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """[T, n], from 0 to 1. It is bounded, so that no one example can decide."""

    @abstractmethod
    def variety(self, outputs: np.ndarray, prior: np.ndarray) -> float:
        """From 0 to 1. Where all examples get one answer, that may be true, and the consensus says little."""


def as_rows(values: "Tensor | object", count: int) -> "Tensor | None":
    """[example, width], if `values` is that. A model's `squeeze()` drops the axis of a lone example."""
    import torch

    if not (isinstance(values, torch.Tensor) and values.is_floating_point()):
        return None
    rows = values[None] if count == 1 and values.ndim == 1 else values
    return rows.float() if rows.ndim == 2 and len(rows) == count else None


def trust(count: int) -> float:
    """The weight that so many examples, or labels, earn. Five earn half of it."""
    return count / (count + 5)
