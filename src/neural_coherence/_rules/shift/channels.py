"""One layer's channels on the source, and how other examples differ from them.

Moments are [2, example, channel]: each example's mean and mean square over its positions.
"""

from functools import lru_cache

import numpy as np

GROUPS = 256  # random groups of source examples behind each estimate of chance
LARGEST_GAIN = 0.7  # a channel's scale changes by at most exp(0.7), which is 2


class Channels:
    def __init__(self, moments: np.ndarray) -> None:
        self.moments, self.mean = moments, moments[0].mean(0)
        variance = (moments[1].mean(0) - self.mean**2).clip(min=0)
        self._floor = 1e-2 * variance + 1e-3 * np.median(variance) + 1e-12  # keeps near-dead channels quiet
        self._deviation = np.sqrt(variance + self._floor)
        self._chances: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def describe(self, moments: np.ndarray) -> np.ndarray:
        """[2, ..., channel]: the mean in source deviations, and the log ratio of the deviations."""
        deviation = np.sqrt((moments[1] - moments[0] ** 2).clip(min=0) + self._floor)
        return np.stack([(moments[0] - self.mean) / self._deviation, np.log(deviation / self._deviation)])

    def distance(self, moments: np.ndarray) -> float:
        """From the source, as a multiple of that of so many source examples."""
        shift, noise = self._shift(moments)
        return float(np.sqrt(np.square(shift).sum() / noise.sum()))

    def correction(
        self, moments: np.ndarray, strength: float, caution: float, cut: float = LARGEST_GAIN
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scale, centre and offset that undo `strength` of each channel's shift beyond chance.

        A value y becomes scale * (y - centre) + centre + offset.

        Args:
            caution: A shift counts once its square is this many times its variance by chance.
            cut: The most by which a scale's logarithm may fall.
        """
        shift, noise = self._shift(moments)
        shift *= 1 - caution * noise / np.maximum(shift**2, caution * noise)  # the non-negative garrote
        moved = shift[0] * self._deviation
        return np.exp(-strength * shift[1].clip(-LARGEST_GAIN, cut)), self.mean + moved, -strength * moved

    def _shift(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the examples together, and its variance by chance."""
        count, total = moments.shape[1], self.moments.shape[1]
        if count not in self._chances:
            chance = self.describe(_groups(count, total) @ self.moments)
            self._chances[count] = chance.mean(1), chance.var(1, ddof=1) * (1 + count / total) + 1e-8
        usual, noise = self._chances[count]
        return self.describe(moments.mean(1)) - usual, noise


@lru_cache(8)
def _groups(count: int, total: int) -> np.ndarray:
    """[group, source example]: weights that take the means of random groups of `count`."""
    drawn = np.random.default_rng(0).multinomial(count, np.full(total, 1 / total), GROUPS)
    return (drawn / count).astype(np.float32)
