"""Eq. 1, from what is left of the activations as they pass by.

A layer's activations are H: [examples, D]. With s = an example's sum and q = its sum of squares,

    m1 = mean(s) / D    m2 = |mean example|^2 / D    m3 = mean(q) / D    m4 = mean(s^2 - q) / D

so nothing of size D x D is ever built, and the cost is O(examples x D).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._models.calling import Caller
from neural_coherence._models.layers import Call, Layer
from neural_coherence._models.layout import first_tensor
from neural_coherence._probe.collectors import Collector
from neural_coherence._probe.reducer import Reducer
from neural_coherence._results.entries import Arrays


class Moments(Collector):
    """Accumulates every layer's moments over the batches of one set of examples.

    With `groups`, example i also counts towards group i mod `groups`. That is enough to give the
    moments of any choice of groups later, without the model: see `Domain.subset`.
    """

    def __init__(self, layers: Sequence[Layer], reducer: Reducer, caller: Caller, groups: int) -> None:
        self._layers, self._reducer, self._caller, self._most_groups = layers, reducer, caller, groups
        self.calls = self._index = {layer.call: index for index, layer in enumerate(layers)}

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._reducer.reserve(batch_size, self._caller.dtype, self._caller.device)
        self._examples, self._groups, self._role = count, min(self._most_groups, count), role
        # m1, m3, m4 and the sketch's energy
        self._sums = np.zeros((len(self._layers), max(self._groups, 1), 4))
        self._origin: Tensor | None = None
        self._group_sketch: Tensor | int = 0

    def begin(self, rows: range, mask: Tensor | None) -> None:
        super().begin(rows, mask)
        self._unseen = set(self._index.values())
        self._reducer.begin_batch(rows, self._examples, sketched=bool(self._groups))

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        self._unseen.discard(index := self._index[call])
        layout, tensor = self._layers[index].layout, first_tensor(output)
        if tensor is None or tensor.shape[layout.batch_axis] % len(self.rows):
            raise self._unsteady(index, "its output no longer follows the batch")
        try:
            self._reducer.add(index, layout.flatten(tensor, len(self.rows), self.mask))
        except CoherenceError as error:
            raise self._unsteady(index, str(error)) from None

    def end(self, returned: object) -> None:
        if self._unseen:
            raise self._unsteady(min(self._unseen), "it did not run")
        self._reducer.end_batch()
        self._fold(self.rows)

    def result(self) -> Arrays:
        """`moments` [layer, 4]; with groups also `group_sums` [layer, group, 4] and `group_gram`."""
        m1, m3, m4, _ = self._sums.sum(1).T / self._examples
        m2 = (_to_numpy(self._reducer.take("total_norm")) / self._examples) ** 2 / self._reducer.widths
        arrays: Arrays = {"moments": np.stack([m1, m2, m3, m4], -1)}
        if len(broken := np.flatnonzero(~np.isfinite(arrays["moments"]).all(-1))):
            name = self._layers[broken[0]].name
            raise CheckpointError(f"NaN or infinite activations in layer {name} on the {self._role} examples")
        if isinstance(self._group_sketch, Tensor):
            arrays["group_sums"] = self._sums
            arrays["group_gram"] = (self._group_sketch @ self._group_sketch.mT).float().cpu().numpy()
        return arrays

    def _unsteady(self, index: int, what: str) -> CoherenceError:
        return CoherenceError(
            f"Layer {self._layers[index].name} cannot be followed on the {self._role} examples: {what}. "
            "Leave it out with exclude, or, for padded sequences, give an 'attention_mask'."
        )

    def _fold(self, rows: range) -> None:
        """All layers at once. This is the only wait for the device."""
        sums, squares = _to_numpy(self._reducer.take("sum")), _to_numpy(self._reducer.take("norm")) ** 2
        widths, groups = self._reducer.widths[:, None], self._sums.shape[1]
        membership = np.eye(groups)[:, np.array(rows) % groups]
        energy = self._fold_sketch(membership) if self._groups else np.zeros_like(sums)
        with np.errstate(invalid="ignore"):  # `result` names the layer that is not finite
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
