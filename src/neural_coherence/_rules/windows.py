"""Least squares (Eq. 3) over every window [t, end] at once, from running sums. Time is axis 0."""

import numpy as np


def slopes(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    x, y = _Windows(time.reshape(-1, *[1] * (values.ndim - 1))), _Windows(values)
    result: np.ndarray = x.covariation(y) / x.covariation(x)
    return result


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r; 0 where either side is constant."""
    x, y = _Windows(first), _Windows(second)
    scale = np.sqrt(np.maximum(x.covariation(x) * y.covariation(y), 0))
    result: np.ndarray = np.divide(x.covariation(y), scale, out=np.zeros_like(scale), where=scale > 0)
    return result


class _Windows:
    def __init__(self, values: np.ndarray) -> None:
        # Measured from the end, which every window holds, the sums do not cancel.
        self._values = values[-2::-1] - values[-1]
        points = np.arange(2, len(values) + 1).reshape(-1, *[1] * (values.ndim - 1))
        self._sums = self._values.cumsum(0)
        self._means = self._sums / points

    def covariation(self, other: "_Windows") -> np.ndarray:
        """Sum of (x - mean x)(y - mean y) over [t, end], for each t before the end."""
        sums: np.ndarray = (self._values * other._values).cumsum(0) - self._means * other._sums
        return sums[::-1]
