"""The few positions at which a map is kept: the centres of an even grid, whatever the map's resolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

KEPT_VALUES = 8192  # of one example's outputs at one checkpoint
FINE = 64  # positions a side at which labels are held. Every grid's positions are among those.


def on_grid(maps: Any, shape: Sequence[int]) -> Any:
    """The last axes of an array or a tensor become one of positions. `shape` is [channel, *those axes]."""
    axes = len(shape) - 1
    side = next((side for side in (16, 8, 4) if shape[0] * side**axes <= KEPT_VALUES), 2)
    for axis in range(-axes, 0):
        centres = (2 * np.arange(side) + 1) * maps.shape[axis] // (2 * side)
        maps = maps[(..., centres.tolist(), *[slice(None)] * (-1 - axis))]
    return maps.reshape(*maps.shape[:-axes], -1)


def thinned(label: np.ndarray) -> np.ndarray:
    """A map of any size, in a few kilobytes, and the same `on_grid`."""
    for axis, size in enumerate(label.shape):
        if size > FINE and label.ndim > 1 and label.size > KEPT_VALUES:
            label = label.take(np.arange(FINE) * size // FINE, axis)
    return label
