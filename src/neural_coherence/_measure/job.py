"""From saved weights to their numbers: the work of a sweep, wherever it runs."""

from collections.abc import Callable, Container, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from neural_coherence._errors import CheckpointError
from neural_coherence._measure.fingerprint import check_finite, weights_digest
from neural_coherence._measure.loading import load_weights
from neural_coherence._measure.meter import Meter
from neural_coherence._measure.staging import CudaStaging, Staging
from neural_coherence._readers.runs import Checkpoint, Fetched, Run
from neural_coherence._store import Arrays
from neural_coherence._trajectories import WEIGHTS

READ_AHEAD_BYTES = 8 << 20  # reading less is all Python, and a thread would only fight over the interpreter

Fetch = Callable[[], tuple[Fetched, str] | None]


@dataclass(frozen=True)
class Reading:
    key: str  # names the weights: their digest, or a hub commit
    arrays: Arrays | None  # None if they are stored already


class FetchError(CheckpointError):
    """The fault may lie with this machine's view of the file, and not with the weights."""


def lacks_scores(run: Run) -> bool:
    return all(one.score is None for one in run.checkpoints)


class Job:
    """Loads checkpoints into the meter's model, and reads it. What is `stored` is not read again."""

    def __init__(self, run: Run, meter: Meter, stored: Container[str]) -> None:
        self._run, self._meter, self._model, self._stored = run, meter, meter.model, stored
        self._with_accuracy = lacks_scores(run)
        size = sum(tensor.nbytes for tensor in self._model.parameters())
        self._reads_ahead = run.is_local and size > READ_AHEAD_BYTES
        self._staging = CudaStaging(meter.device, size) if meter.device.type == "cuda" else Staging()

    def readings(self, checkpoints: Iterable[Checkpoint]) -> Generator[Reading | CheckpointError, None, None]:
        """One for each, in order. The next checkpoint is fetched while this one computes."""
        with ThreadPoolExecutor(1) as reader:

            def fetch(checkpoint: Checkpoint) -> Fetch:
                work = partial(self._fetch, checkpoint)
                return reader.submit(work).result if self._reads_ahead else work

            fetches = ((checkpoint, fetch(checkpoint)) for checkpoint in checkpoints)
            coming = list(islice(fetches, 1))
            while coming:
                try:
                    try:
                        key, content = self._load(*coming.pop())
                    finally:  # only now, so that one checkpoint's memory serves them all
                        coming += islice(fetches, 1)
                    yield Reading(key, None if key in self._stored else self._read(content))
                except CheckpointError as error:
                    yield error

    def _fetch(self, checkpoint: Checkpoint) -> tuple[Fetched, str] | None:
        """The tensors and their digest, unless a hub revision's name shows that they are not needed."""
        if checkpoint.revision in self._stored:
            return None
        try:
            fetched = self._run.fetch(checkpoint, self._model, self._staging.allocate)
        except CheckpointError as error:
            raise FetchError(str(error)) from error
        content = weights_digest(fetched.tensors)
        if not fetched.converts_on_cpu:
            fetched = replace(fetched, tensors=self._staging.forward(fetched.tensors))
        return fetched, content

    def _load(self, checkpoint: Checkpoint, fetch: Fetch) -> tuple[str, str]:
        """The reading's key, and the weights' digest."""
        if (found := fetch()) is None:
            return str(checkpoint.revision), ""
        state, content = found[0].state(), found[1]
        if (key := checkpoint.revision or content) not in self._stored:
            check_finite(state)
            load_weights(self._model, state)
            self._staging.wait()
        return key, content

    def _read(self, content: str) -> Arrays:
        arrays = self._meter.read(self._with_accuracy)
        return arrays | {WEIGHTS: np.frombuffer(bytes.fromhex(content), np.uint8)}
