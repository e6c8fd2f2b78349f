"""A class for each pixel or voxel, from a map for each class, or from one map of the foreground."""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.dense import Dense, class_counts, probabilities
from neural_coherence._tasks.grid import on_grid
from neural_coherence._tasks.response import IGNORED, Response

if TYPE_CHECKING:
    from torch import Tensor


class Segmentation(Dense):
    name, metric = "segmentation", "mIoU"
    labelled_weight = 0.05

    def extract(self, response: Response) -> "Tensor":
        kept = Response(on_grid(response.output, response.output.shape[1:]).mT, None, response.is_squashed)
        logits = kept.logits
        return probabilities(logits * logits.new_tensor([-0.5, 0.5]) if logits.shape[-1] == 1 else logits)

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        """A mask of class numbers, in which any other number is ignored, or a one-hot mask."""
        if given.ndim not in (len(shape) - 1, len(shape)) or (given % 1).any():
            return None
        masks = np.atleast_2d(on_grid(given, shape)).astype(int)
        if len(masks) > 1:
            return masks.argmax(0) if len(masks) == shape[0] and (masks.sum(0) == 1).all() else None
        if shape[0] == 1 and masks.max() > 1:  # 255 may be the foreground as well as a border to ignore
            return None
        return np.where(masks[0] < max(2, shape[0]), masks[0], IGNORED)

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        right, *sizes = class_counts(predicted, labels)
        union = sum(sizes) - right
        return float((right / np.maximum(union, 1)).sum() / max(1, np.count_nonzero(union)))
