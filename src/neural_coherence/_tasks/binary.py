"""Yes or no, from one logit. It is kept as the two logits of a classifier that computes the same."""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.classification import Classification
from neural_coherence._tasks.response import Response

if TYPE_CHECKING:
    from torch import Tensor


class Binary(Classification):
    name = "binary"

    def extract(self, response: Response) -> "Tensor":
        logits = response.logits.reshape(-1, 1)
        return logits * logits.new_tensor([-0.5, 0.5])

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        return given.reshape(()).astype(int) if given.size == 1 and given.item() in (0, 1) else None
