"""Numbers: one an example, several, or a map of them."""

import math
from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import in_parts
from neural_coherence._tasks.grid import on_grid
from neural_coherence._tasks.response import Response
from neural_coherence._tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Task):
    name, metric = "regression", "R squared"
    labelled_weight = 0.05

    def extract(self, response: Response) -> "Tensor":
        values = response.output.float()
        values = on_grid(values, values.shape[1:]) if values.ndim > 3 else values
        return values.reshape(len(values), -1)

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        if len(shape) > 2:
            is_map = given.ndim >= len(shape) - 1 and math.prod(given.shape[: 1 - len(shape)]) == shape[0]
            return on_grid(given, shape).ravel().astype(float) if is_map else None
        return given.ravel().astype(float) if given.size == math.prod(shape) else None

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        """Each output counts by its variance."""
        return float(1 - np.square(predicted - labels).mean() / max(labels.var(0).mean(), 1e-30))

    def agreement(self, outputs: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        """It is one half where the squared error equals the usual one, so that units cancel."""
        errors = in_parts(lambda part: np.square(part - consensus).mean(-1), outputs)
        usual = consensus.var(0).mean() + np.median(errors.mean(1))
        return np.asarray(1 / (1 + errors / max(usual, 1e-30)))
