"""What a pass over examples can gather."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from neural_coherence._models.layers import Call
from neural_coherence._models.layout import first_tensor
from neural_coherence._results.entries import Arrays

KEPT_WIDTH = 32_768  # wider outputs or features are not kept


class Collector:
    """A probe calls `start`; for each batch `begin`, `see` at each of `calls`, and `end`; and `result`."""

    calls: Collection[Call] = ()

    def start(self, count: int, batch_size: int, role: str) -> None:
        """Forget any earlier pass."""

    def begin(self, rows: range, mask: Tensor | None) -> None:
        self.rows, self.mask = rows, mask

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        """Take what is needed now: an in-place operation may change it next."""

    def end(self, returned: object) -> None:
        """With what the model returned."""

    def result(self) -> Arrays:
        raise NotImplementedError


class Rows(Collector):
    """One array for each of the `kept` examples."""

    name: str

    def __init__(self, kept: np.ndarray) -> None:
        self.kept = kept

    def start(self, count: int, batch_size: int, role: str) -> None:
        self.batches: list[Tensor] = []

    @property
    def kept_rows(self) -> np.ndarray:
        """Of this batch."""
        start, stop = self.kept.searchsorted([self.rows.start, self.rows.stop])
        return np.asarray(self.kept[start:stop] - self.rows.start)

    def result(self) -> Arrays:
        # Rows must line up with the examples, which they do not if the width follows the padding.
        if sum(map(len, self.batches)) != len(self.kept) or len({one.shape[1:] for one in self.batches}) != 1:
            return {}
        sample = {"kept": self.kept} if self.kept[-1] >= len(self.kept) else {}
        return sample | {self.name: torch.cat(self.batches).cpu().numpy()}


class Features(Rows):
    """What enters the `head`."""

    name = "features"

    def __init__(self, kept: np.ndarray, head: Call) -> None:
        super().__init__(kept)
        self.calls = (head,)

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        entering, mask = first_tensor(inputs), self.mask
        if entering is not None and mask is not None and entering.shape[:-1] == mask.shape:
            entering = (entering.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        if entering is None or not entering.is_floating_point():
            return
        # A model's `squeeze()` drops the axis of a lone example.
        entering = entering[None] if len(self.rows) == entering.ndim == 1 else entering
        if entering.ndim == 2 and len(entering) == len(self.rows) and entering.shape[1] <= KEPT_WIDTH:
            self.batches.append(entering[self.kept_rows].float())
