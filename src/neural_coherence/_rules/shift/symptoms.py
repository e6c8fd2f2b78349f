"""A shift pushes all outputs one way, and weakens what tells the examples apart."""

import numpy as np

from neural_coherence._tasks.arrays import centred_rows
from neural_coherence._tasks.task import trust

BIAS_STRENGTH = 0.6


class Symptoms:
    """Of logits [example, class], compared with the source's."""

    def __init__(self, source: np.ndarray) -> None:
        centred = centred_rows(source)
        self._mean, self._variance = centred.mean(0), centred.var(0, ddof=1).sum() + 1e-12

    def of(self, logits: np.ndarray) -> float:
        """Lower is healthier."""
        moved, distance = self._shift(logits)
        # The second peak is without what the examples share.
        peaks = [(centred_rows(logits) - shared).max(1).mean() for shared in (0, moved)]
        return float(np.log(distance + 0.2) - np.log(np.maximum(peaks, 1e-12)).sum())

    def bias(self, logits: np.ndarray) -> np.ndarray:
        """The part of the mean output's shift that is better taken away. Zero within chance."""
        moved, distance = self._shift(logits)
        beyond_chance = 1 - 1 / max(1, len(logits) * distance)
        return np.asarray(moved * BIAS_STRENGTH * trust(len(logits)) * beyond_chance)

    def _shift(self, logits: np.ndarray) -> tuple[np.ndarray, float]:
        """Of the mean output, and its square over the source's variance, which is 1 / n by chance."""
        moved = centred_rows(logits).mean(0) - self._mean
        return moved, float(np.square(moved).sum() / self._variance)
