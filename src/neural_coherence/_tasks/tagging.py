"""A tag for each token. An example's first tokens are kept."""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.arrays import f1
from neural_coherence._tasks.dense import Dense, class_counts, probabilities
from neural_coherence._tasks.grid import KEPT_VALUES
from neural_coherence._tasks.response import IGNORED, Response

if TYPE_CHECKING:
    from torch import Tensor

KEPT_TOKENS = 128


class Tagging(Dense):
    name, metric = "tagging", "F1"

    def extract(self, response: Response) -> "Tensor":
        count, _, tags = response.output.shape
        shares = probabilities(response.output[:, : _kept(tags)])
        if response.mask is not None:
            shares = shares * response.mask[:, : _kept(tags), None]
        kept = shares.new_zeros(count, _kept(tags), tags)
        kept[:, : shares.shape[1]] = shares
        return kept

    def label(self, given: np.ndarray, shape: tuple[int, ...], length: int) -> np.ndarray | None:
        tags, kept = given.ravel(), _kept(shape[1])
        if len(tags) != (length or shape[0]) or (tags % 1).any() or tags.max() >= shape[1]:
            return None
        return np.append(tags, [IGNORED] * kept)[:kept].astype(int)

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        """Micro F1 over the tokens, of all tags but the commonest, which marks those outside any entity."""
        counts = class_counts(predicted, labels)
        return float(f1(*np.delete(counts, counts[2].argmax(), 1).sum(1)))


def _kept(tags: int) -> int:
    return max(1, min(KEPT_TOKENS, KEPT_VALUES // tags))
