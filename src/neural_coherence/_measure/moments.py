"""Eq. 1, reduced as the activations pass by.

A layer's activations are H: [examples, D]. With s = an example's sum and q = its sum of squares,

    m1 = mean(s) / D    m2 = |mean example|^2 / D    m3 = mean(q) / D    m4 = mean(s^2 - q) / D

so nothing of size D x D is ever built, and the cost is O(examples x D).
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from neural_coherence._errors import CoherenceError
from neural_coherence._store import Arrays

SKETCH = 1024  # features a layer from which the distances between groups of examples are estimated
RUN_LENGTH = 4096  # torch adds squares one after another, which drifts in float32 on longer runs


class Moments:
    """Accumulates every layer's moments over the batches of one set of examples.

    With `groups`, example i also counts towards group i mod `groups`. That is enough to give the
    moments of any choice of groups later, without the model: see `Domain.subset`.
    """

    def __init__(self, layers: int, examples: int, groups: int = 0) -> None:
        self._examples, self._groups, self._seen = examples, min(groups, examples), 0
        self._widths = [0] * layers
        self._batch: dict[int, tuple[Tensor, Tensor]] = {}
        self._totals: dict[int, Tensor] = {}  # the sum of the examples so far
        self._total_norms: dict[int, Tensor] = {}
        self._sums = np.zeros((layers, max(self._groups, 1), 4))  # m1, m3, m4 and the sketch's energy
        self._sketch: Tensor | None = None
        self._origin: Tensor | None = None
        self._group_sketch: Tensor | int = 0

    def add(self, layer: int, activations: Tensor) -> None:
        """Reduce one layer's [batch, D] now: an in-place operation may change it next."""
        count, width = activations.shape
        if self._seen and width != self._widths[layer]:
            raise CoherenceError(f"it has {self._widths[layer]} features in one batch and {width} in another")
        self._widths[layer] = width
        self._batch[layer] = activations.sum(1), _norms(activations)
        total = activations.sum(0)
        if self._seen:
            total += self._totals.pop(layer)
        if self._seen + count < self._examples:
            self._totals[layer] = total
        else:
            self._total_norms[layer] = _norms(total)
        if self._groups:
            if self._sketch is None:
                self._sketch = activations.new_zeros(len(self._widths), count, SKETCH)
            if width <= SKETCH:
                self._sketch[layer, :, :width] = activations
            else:
                self._sketch[layer] = activations.index_select(1, _sketched(width, activations.device))

    def end_batch(self) -> None:
        """Fold the batch in, all layers at once. This is the only wait for the device."""
        reduced = (self._batch.pop(layer) for layer in range(len(self._widths)))
        sums, norms = (_to_numpy(torch.stack(column)) for column in zip(*reduced, strict=True))
        widths, squares = np.array(self._widths)[:, None], norms**2
        count = sums.shape[1]
        groups = self._sums.shape[1]
        membership = np.eye(groups)[:, (self._seen + np.arange(count)) % groups]
        values = (
            sums / widths,
            squares / widths,
            (sums**2 - squares) / widths,
            self._fold_sketch(membership),
        )
        with np.errstate(invalid="ignore"):  # the caller names the layer that is not finite
            self._sums += membership @ np.stack(np.broadcast_arrays(*values), -1)
        self._seen += count

    def result(self) -> Arrays:
        """`moments` [layer, 4]; with groups also `group_sums` [layer, group, 4] and `group_gram`."""
        m1, m3, m4, _ = self._sums.sum(1).T / self._examples
        norms = _to_numpy(torch.stack([self._total_norms[layer] for layer in range(len(self._widths))]))
        m2 = (norms / self._examples) ** 2 / self._widths
        arrays: Arrays = {"moments": np.stack([m1, m2, m3, m4], -1)}
        if isinstance(self._group_sketch, Tensor):
            arrays["group_sums"] = self._sums
            arrays["group_gram"] = (self._group_sketch @ self._group_sketch.mT).float().cpu().numpy()
        return arrays

    def _fold_sketch(self, membership: np.ndarray) -> np.ndarray:
        """Add the batch's sketch to its groups, and return each example's energy in it."""
        if self._sketch is None:
            return np.zeros(1)
        sketch, self._sketch = self._sketch, None
        # Distances do not depend on the origin, and one among the examples avoids cancellation.
        if self._origin is None:
            self._origin = sketch[:, :1].clone()
        sketch -= self._origin
        self._group_sketch = torch.from_numpy(membership).to(sketch) @ sketch + self._group_sketch
        return np.asarray(_to_numpy(vector_norm(sketch, dim=-1)) ** 2)


def _norms(rows: Tensor) -> Tensor:
    width = rows.shape[-1]
    if width > 4 * RUN_LENGTH:
        rows = vector_norm(rows.unflatten(-1, (-1, _run_length(width))), dim=-1)
    norms: Tensor = vector_norm(rows, dim=-1)
    return norms


@cache
def _run_length(width: int) -> int:
    return next(length for length in range(RUN_LENGTH, 0, -1) if width % length == 0)


@cache
def _sketched(width: int, device: torch.device) -> Tensor:
    chosen = np.random.default_rng(0).choice(width, SKETCH, replace=False)
    return torch.from_numpy(np.sort(chosen)).to(device)


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)
