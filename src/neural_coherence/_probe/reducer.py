"""Each layer's [batch, D] down to a few numbers, in as few calls as possible.

A call costs more than the arithmetic on a narrow layer, and on a GPU on most layers. So narrow layers
of one width are copied onto a stack and reduced together; any other is reduced where it lies.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from neural_coherence._errors import CoherenceError

SKETCH = 1024  # features a layer from which the distances between groups of examples are estimated
RUN_LENGTH = 4096  # torch adds squares one after another, which drifts in float32 on longer runs
STACKED_VALUES = {"cpu": 1 << 20}  # on all stacks together; a CPU gains only while its cache holds them
ACCELERATOR_STACKED_VALUES = 1 << 27


class Reducer:
    """Serves one set of examples after another, with the same memory. Nothing here waits for the device."""

    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = np.array(widths)
        self._room: tuple[int, torch.dtype, torch.device] | None = None

    def reserve(self, batch_size: int, dtype: torch.dtype, device: torch.device) -> None:
        """Memory for such batches, unless it has it. A trainer may move the model between records."""
        if self._room and self._room[0] >= batch_size and self._room[1:] == (dtype, device):
            return
        self._room, widths = (batch_size, dtype, device), self.widths.tolist()
        room = STACKED_VALUES.get(device.type, ACCELERATOR_STACKED_VALUES) // batch_size
        order = np.argsort(widths, kind="stable").tolist()
        narrow = int((np.cumsum(self.widths[order]) <= room).sum())
        grouped = [list(same) for _, same in groupby(order[:narrow], widths.__getitem__)]
        # Squares overflow in half precision.
        self._like = torch.empty(0, dtype=torch.promote_types(dtype, torch.float32), device=device)
        self._stacks = [
            _Stack(layers, widths[layers[0]], batch_size, self._like)
            for layers in grouped + [[layer] for layer in order[narrow:]]
        ]
        self._widened = self._like.new_empty(0)  # for half precision; fresh pages cost more than the copy
        self._stack_of = {layer: stack for stack in self._stacks for layer in stack.layers}
        self._position = torch.from_numpy(np.argsort(order)).to(device)

    def begin_batch(self, rows: range, examples: int, sketched: bool) -> None:
        """The batch holds these `rows` of a set of so many `examples`."""
        self._batch = len(rows), rows.start == 0, rows.stop == examples
        self._slots = {layer: slot for stack in self._stacks for layer, slot in stack.slots(len(rows))}
        # Made before the forward pass: small blocks between its activations would fragment the heap.
        shapes = {"sum": [len(rows)], "norm": [len(rows)], "total_norm": []}
        shapes |= {"sketch": [len(rows), SKETCH]} if sketched else {}
        self._results = {
            name: self._like.new_zeros(len(self.widths), *shape) for name, shape in shapes.items()
        }
        parts = (result.split([len(one.layers) for one in self._stacks]) for result in self._results.values())
        for stack, *own in zip(self._stacks, *parts, strict=True):
            stack.results = dict(zip(shapes, own, strict=True))

    def add(self, layer: int, activations: Tensor) -> None:
        """Take one layer's [batch, D] now: an in-place operation may change it next."""
        stack, width = self._stack_of[layer], activations.shape[1]
        if width != stack.width:
            raise CoherenceError(f"it has {stack.width} features in one batch and {width} in another")
        if layer in self._slots:
            self._slots[layer].copy_(activations)
            return
        if activations.dtype != self._like.dtype:
            activations = self._widened.resize_(activations.shape).copy_(activations)
        stack.reduce(activations[None], *self._batch)

    def end_batch(self) -> None:
        for stack in self._stacks:
            if stack.copies is not None:
                stack.reduce(stack.copies, *self._batch)

    def take(self, name: str) -> Tensor:
        """[layer, ...]: each example's "sum", "norm" or "sketch"; after the last batch, "total_norm"."""
        return self._results[name].index_select(0, self._position)


class _Stack:
    """Layers of one width."""

    def __init__(self, layers: list[int], width: int, batch_size: int, like: Tensor) -> None:
        self.layers, self.width, self._like = layers, width, like
        self.copies = like.new_empty(len(layers), batch_size, width) if len(layers) > 1 else None
        self.results: dict[str, Tensor] = {}  # its rows of the reducer's
        self._total = like.new_empty(0)  # the sum of the examples so far, if they come in several batches

    def slots(self, count: int) -> list[tuple[int, Tensor]]:
        return [] if self.copies is None else list(zip(self.layers, self.copies[:, :count], strict=True))

    def reduce(self, values: Tensor, count: int, is_first: bool, is_last: bool) -> None:
        values = values[:, :count].to(self._like)
        torch.sum(values, 2, out=self.results["sum"])
        _norms(values, out=self.results["norm"])
        if is_first and is_last:
            total = values.sum(1)
        elif is_first:
            total = torch.sum(values, 1, out=self._total)
        else:
            total = self._total.add_(values.sum(1))
        if is_last:
            _norms(total, out=self.results["total_norm"])
        if (sketch := self.results.get("sketch")) is None:
            return
        if self.width > SKETCH:
            torch.gather(values, 2, _sketched(self.width, values.device).expand_as(sketch), out=sketch)
        else:
            sketch[..., : self.width] = values


def _norms(rows: Tensor, out: Tensor) -> None:
    width = rows.shape[-1]
    if width > 4 * RUN_LENGTH:
        rows = vector_norm(rows.unflatten(-1, (-1, _run_length(width))), dim=-1)
    vector_norm(rows, dim=-1, out=out)


@cache
def _run_length(width: int) -> int:
    return next(length for length in range(RUN_LENGTH, 0, -1) if width % length == 0)


@cache
def _sketched(width: int, device: torch.device) -> Tensor:
    chosen = np.random.default_rng(0).choice(width, SKETCH, replace=False)
    return torch.from_numpy(np.sort(chosen)).to(device)
