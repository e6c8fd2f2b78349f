"""Least squares (Eq. 3) over every window [t, end] at once, from running sums."""

import numpy as np


def covariation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sum of (x - mean x)(y - mean y) over [t, end], for each t before the end. Time is axis 0."""
    # Measured from the end, which every window holds, the sums do not cancel.
    x, y = x[-2::-1] - x[-1], y[-2::-1] - y[-1]
    points = np.arange(2, len(x) + 2).reshape(-1, *[1] * (x.ndim - 1))
    sums: np.ndarray = (x * y).cumsum(0) - x.cumsum(0) * y.cumsum(0) / points
    return sums[::-1]


def slopes(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    time = time.reshape(-1, *[1] * (values.ndim - 1))
    result: np.ndarray = covariation(time, values) / covariation(time, time)
    return result


def correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson's r; 0 where either side is constant."""
    scale = np.sqrt(np.maximum(covariation(x, x) * covariation(y, y), 0))
    result: np.ndarray = np.divide(covariation(x, y), scale, out=np.zeros_like(scale), where=scale > 0)
    return result
