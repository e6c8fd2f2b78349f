"""Each layer's path through the space of its four moments (the paper's Fig. 1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.retention import has_spread, retained

SMOOTHING = 0.05  # of the run
STILL = 1e-6  # a move below this share of a layer's size is rounding error


@dataclass(frozen=True)
class MomentPaths:
    run: Trajectories

    @cached_property
    def direction(self) -> np.ndarray:
        """[T, L]: the cosine between the source's move and the target's. NaN where either stands still."""
        moves = np.gradient(self._points, axis=1)
        lengths = np.linalg.norm(moves, axis=-1)
        products = (moves[0] * moves[1]).sum(-1)
        cosines: np.ndarray = products / np.where(lengths.min(0) > STILL, lengths.prod(0), np.nan)
        return cosines

    @property
    def spread(self) -> np.ndarray:
        """[T, L]: the log of the target's spread over the source's. NaN where neither has any."""
        both = np.array([self.run.source, self.run.target])
        return np.where(has_spread(both).any(0), retained(self.run), np.nan)

    def least_coherent(self) -> list[int]:
        """The layers that move at all, those first whose source and target move least alike."""
        moving = np.flatnonzero(~np.isnan(self.direction).all(0))
        layers: list[int] = moving[np.argsort(np.nanmean(self.direction[:, moving], 0))].tolist()
        return layers

    def flattened(self, layer: int) -> np.ndarray:
        """[domain, T, 2]: a layer's paths in the plane that shows most of them."""
        points = self._points[:, :, layer] - self._points[:, :, layer].mean((0, 1))
        plane = np.linalg.svd(points.reshape(-1, 4), full_matrices=False).Vh[:2]
        flat: np.ndarray = points @ plane.T
        flat *= np.where(flat[0, -1] < flat[0, 0], -1, 1)  # the source runs to the right and up
        return flat

    @cached_property
    def _points(self) -> np.ndarray:
        """[domain, T, L, 4], smoothed over training, with each moment in its own deviations."""
        values = np.array([self.run.source, self.run.target])
        # The last three moments are squares, and would otherwise show nothing but their largest values.
        values[..., 1:] = np.sign(values[..., 1:]) * np.sqrt(np.abs(values[..., 1:]))
        deviations = values.std((0, 1))
        values /= np.where(deviations > STILL * np.abs(values).max((0, 1, 3))[:, None], deviations, np.inf)
        position = np.linspace(0, 1, len(self.run))
        weights = np.exp(-0.5 * ((position - position[:, None]) / SMOOTHING) ** 2)
        weights /= weights.sum(1, keepdims=True)
        return np.array([np.tensordot(weights, domain, 1) for domain in values])
