"""From saved weights to their numbers: the work of a sweep, wherever it runs."""

from collections.abc import Callable, Container, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from neural_coherence._checkpoints.records import Checkpoint, Fetched
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._errors import CheckpointError
from neural_coherence._models.weights import load_weights, weights_digest
from neural_coherence._probe.measurement import Measurement
from neural_coherence._probe.setup_check import SetupError
from neural_coherence._results.entries import Arrays
from neural_coherence._results.metric_names import is_accuracy
from neural_coherence._results.trajectories import WEIGHTS
from neural_coherence._sweep.staging import CudaStaging, Staging

READ_AHEAD_BYTES = 8 << 20  # reading less is all Python, and a thread would only fight over the interpreter

Fetch = Callable[[], tuple[Fetched, str] | None]


@dataclass(frozen=True)
class Reading:
    key: str  # names the weights: their digest, or a hub commit
    arrays: Arrays  # empty if they are stored already


Readings = Generator[Reading | CheckpointError, None, None]


class FetchError(CheckpointError):
    """The fault may lie with this machine's view of the file, and not with the weights."""


class CheckpointReader:
    """Loads checkpoints into a measurement's model, and reads it."""

    def __init__(self, saved: SavedRun, measurement: Measurement) -> None:
        self._saved, self._measurement, self._model = saved, measurement, measurement.model
        size, device = sum(one.nbytes for one in self._model.parameters()), measurement.probe.caller.device
        self._reads_ahead = not saved.address and size > READ_AHEAD_BYTES
        self._staging = CudaStaging(device, size) if device.type == "cuda" else Staging()

    def readings(self, checkpoints: Iterable[Checkpoint], stored: Container[str]) -> Readings:
        """One for each, in order. The next checkpoint is fetched while this one computes."""
        with_accuracy = self._saved.lacks_scores
        with ThreadPoolExecutor(1) as thread:

            def fetch(checkpoint: Checkpoint) -> Fetch:
                work = partial(self._fetch, checkpoint, stored)
                return thread.submit(work).result if self._reads_ahead else work

            fetches = ((checkpoint, fetch(checkpoint)) for checkpoint in checkpoints)
            coming = list(islice(fetches, 1))
            while coming:
                try:
                    try:
                        key, content = self._load(*coming.pop(), stored)
                    finally:  # only now, so that one checkpoint's memory serves them all
                        coming += islice(fetches, 1)
                    weights = {WEIGHTS: np.frombuffer(bytes.fromhex(content), np.uint8)}
                    yield Reading(
                        key, {} if key in stored else self._measurement.read(with_accuracy) | weights
                    )
                except CheckpointError as error:
                    yield error

    def _fetch(self, checkpoint: Checkpoint, stored: Container[str]) -> tuple[Fetched, str] | None:
        """The tensors and their digest, unless a hub revision's name shows that they are not needed."""
        if checkpoint.revision in stored:
            return None
        try:
            fetched = self._saved.fetch(checkpoint, self._model, self._staging.allocate)
        except CheckpointError as error:
            raise FetchError(str(error)) from error
        content = weights_digest(fetched.tensors)
        if not fetched.converts_on_cpu:
            fetched = replace(fetched, tensors=self._staging.forward(fetched.tensors))
        return fetched, content

    def _load(self, checkpoint: Checkpoint, fetch: Fetch, stored: Container[str]) -> tuple[str, str]:
        """The reading's key, and the weights' digest."""
        fetched, content = fetch() or (None, "")
        if (key := checkpoint.revision or content) not in stored and fetched:
            load_weights(self._model, fetched.state())
            self._staging.wait()
        return key, content


def load_checkpoint(saved: SavedRun, checkpoint: Checkpoint, measurement: Measurement) -> None:
    load_weights(measurement.model, saved.read(checkpoint, measurement.model))


def check_saved_run(saved: SavedRun, measurement: Measurement) -> None:
    """On the best checkpoint. With no scores, on the last and, in case that has diverged, on the middle."""
    all_of, faults = saved.checkpoints, []
    to_check = [saved.source_best] if saved.source_best else [all_of[-1], all_of[len(all_of) // 2]]
    for checkpoint in dict.fromkeys(to_check) if measurement.needs_check(saved.lacks_scores) else ():
        try:
            load_checkpoint(saved, checkpoint, measurement)
            logged = checkpoint.score if is_accuracy(saved.metric or "") else None
            measurement.check_setup(logged, checkpoint.path)
            return
        except CheckpointError:  # the sweep names it
            continue
        except SetupError as error:
            faults.append(error)
    if faults:
        raise faults[0]
