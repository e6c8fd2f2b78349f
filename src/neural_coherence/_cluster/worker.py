"""The process that does the work. It answers in bytes, since Ray's own arrays end with its session."""

import os
import pickle
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from neural_coherence._cluster.layout import Share
from neural_coherence._cluster.shipping import unpack
from neural_coherence._errors import CoherenceError


@dataclass(frozen=True)
class Raised:
    """An error on its way to the driver. Ray would wrap it in a class and a traceback of its own."""

    error: CoherenceError


class Worker:
    def __init__(self, share: Share, folder: str, import_paths: Sequence[str]) -> None:
        self._device = share.device
        self._state: object = None
        self._results: Iterator[object] = iter(())
        self._queue: deque[Any] = deque()
        self._owed = 0
        torch.set_num_threads(max(share.cpus, 1))
        # Where storage is shared, relative paths and late imports then mean what they do on the driver.
        with suppress(OSError):
            os.chdir(folder)
        sys.path += [path for path in import_paths if path not in sys.path]

    def start(self, prepare: bytes) -> bytes:
        try:
            self._state = unpack(prepare, self._device)(self._device)
        except CoherenceError as error:
            return pickle.dumps(Raised(error))
        return pickle.dumps(None)

    def step(self, job: bytes, more: Sequence[object]) -> bytes:
        """The result of the oldest item. While it has a later one, the job goes on where it stopped."""
        try:
            if not self._owed:
                self._results = unpack(job, self._device)(self._state, self._queued())
            self._queue.extend(more)
            self._owed += len(more) - 1
            return pickle.dumps(next(self._results))
        except CoherenceError as error:
            return pickle.dumps(Raised(error))

    def _queued(self) -> Iterator[object]:
        while self._queue:
            yield self._queue.popleft()
