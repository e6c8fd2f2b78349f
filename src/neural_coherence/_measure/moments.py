"""Eq. 1, from what is left of the activations as they pass by.

A layer's activations are H: [examples, D]. With s = an example's sum and q = its sum of squares,

    m1 = mean(s) / D    m2 = |mean example|^2 / D    m3 = mean(q) / D    m4 = mean(s^2 - q) / D

so nothing of size D x D is ever built, and the cost is O(examples x D).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from neural_coherence._measure.reducer import Reducer
from neural_coherence._store import Arrays


class Moments:
    """Accumulates every layer's moments over the batches of one set of examples.

    With `groups`, example i also counts towards group i mod `groups`. That is enough to give the
    moments of any choice of groups later, without the model: see `Domain.subset`.
    """

    def __init__(self, reducer: Reducer, examples: int, groups: int = 0) -> None:
        self._reducer, self._examples, self._groups = reducer, examples, min(groups, examples)
        # m1, m3, m4 and the sketch's energy
        self._sums = np.zeros((len(reducer.widths), max(self._groups, 1), 4))
        self._origin: Tensor | None = None
        self._group_sketch: Tensor | int = 0

    def batches(self) -> Iterator[range]:
        """The rows of each batch. Add every layer to the reducer before asking for the next."""
        size = self._reducer.batch_size
        for start in range(0, self._examples, size):
            rows = range(start, min(start + size, self._examples))
            self._reducer.begin_batch(rows, self._examples, sketched=bool(self._groups))
            yield rows
            self._reducer.end_batch()
            self._fold(rows)

    def result(self) -> Arrays:
        """`moments` [layer, 4]; with groups also `group_sums` [layer, group, 4] and `group_gram`."""
        m1, m3, m4, _ = self._sums.sum(1).T / self._examples
        m2 = (_to_numpy(self._reducer.take("total_norm")) / self._examples) ** 2 / self._reducer.widths
        arrays: Arrays = {"moments": np.stack([m1, m2, m3, m4], -1)}
        if isinstance(self._group_sketch, Tensor):
            arrays["group_sums"] = self._sums
            arrays["group_gram"] = (self._group_sketch @ self._group_sketch.mT).float().cpu().numpy()
        return arrays

    def _fold(self, rows: range) -> None:
        """All layers at once. This is the only wait for the device."""
        sums, squares = _to_numpy(self._reducer.take("sum")), _to_numpy(self._reducer.take("norm")) ** 2
        widths, groups = self._reducer.widths[:, None], self._sums.shape[1]
        membership = np.eye(groups)[:, np.array(rows) % groups]
        energy = self._fold_sketch(membership) if self._groups else np.zeros_like(sums)
        with np.errstate(invalid="ignore"):  # the caller names the layer that is not finite
            values = sums / widths, squares / widths, (sums**2 - squares) / widths, energy
            self._sums += membership @ np.stack(values, -1)

    def _fold_sketch(self, membership: np.ndarray) -> np.ndarray:
        """Add the batch's sketch to its groups, and return each example's energy in it."""
        sketch = self._reducer.take("sketch")
        # Distances do not depend on the origin, and one among the examples avoids cancellation.
        if self._origin is None:
            self._origin = sketch[:, :1].clone()
        sketch -= self._origin
        # Expanded, or torch would transpose the whole sketch in order to make one product of it.
        members = torch.from_numpy(membership).to(sketch).expand(len(sketch), -1, -1)
        self._group_sketch = members.bmm(sketch).add_(self._group_sketch)
        return np.asarray(_to_numpy(vector_norm(sketch, dim=-1)) ** 2)


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)
