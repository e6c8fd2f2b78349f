"""What a pass over examples can gather."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from neural_coherence._errors import CoherenceError
from neural_coherence._models.layers import Call
from neural_coherence._models.layout import first_tensor
from neural_coherence._results.entries import Arrays
from neural_coherence._tasks.task import Task, as_rows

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


class _Rows(Collector):
    """One vector for each of the `kept` examples."""

    name: str

    def __init__(self, kept: np.ndarray) -> None:
        self._kept = kept

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._count, self._batches = count, list[Tensor]()

    def result(self) -> Arrays:
        # Rows must line up with the examples, which they do not if the width follows the padding.
        if (
            sum(map(len, self._batches)) != len(self._kept)
            or len({one.shape[1] for one in self._batches}) != 1
        ):
            return {}
        sample = {"kept": self._kept} if self._kept[-1] >= len(self._kept) else {}
        return sample | {self.name: torch.cat(self._batches).cpu().numpy()}

    def _keep(self, values: Tensor | None) -> None:
        if values is not None and values.shape[1] <= KEPT_WIDTH:
            rows = self._kept[slice(*self._kept.searchsorted([self.rows.start, self.rows.stop]))]
            self._batches.append(values[rows - self.rows.start].float())


class Outputs(_Rows):
    name = "logits"

    def __init__(self, kept: np.ndarray, task: Task) -> None:
        super().__init__(kept)
        self._task = task

    def end(self, returned: object) -> None:
        self._keep(self._task.extract(returned, len(self.rows)))

    def result(self) -> Arrays:
        return {k: self._task.standardised(v) if k == self.name else v for k, v in super().result().items()}


class Features(_Rows):
    """What enters the `head`."""

    name = "features"

    def __init__(self, kept: np.ndarray, head: Call) -> None:
        super().__init__(kept)
        self.calls = (head,)

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        entering, mask = first_tensor(inputs), self.mask
        if entering is not None and mask is not None and entering.shape[:-1] == mask.shape:
            entering = (entering.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        self._keep(as_rows(entering, len(self.rows)))


class Answers(Collector):
    """The task's prediction for every example."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._batches: list[np.ndarray] = []

    def end(self, returned: object) -> None:
        if (outputs := self._task.extract(returned, len(self.rows))) is None:
            raise CoherenceError("The model returned no [example, class] scores. Pass the source score.")
        self._batches.append(self._task.predict(outputs.cpu().numpy()))

    def result(self) -> Arrays:
        return {"predicted": np.concatenate(self._batches)}
