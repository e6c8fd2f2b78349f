"""From saved weights to their numbers: the work of a sweep, wherever it runs."""

from collections.abc import Callable, Container, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from torch import Tensor

from neural_coherence._errors import CheckpointError
from neural_coherence._measure.fingerprint import check_finite, digest, weights_digest
from neural_coherence._measure.meter import Meter
from neural_coherence._measure.staging import CudaStaging, Staging
from neural_coherence._readers.runs import Checkpoint, Fetched, Run
from neural_coherence._store import Arrays

WEIGHTS = "weights_digest"  # kept beside the numbers, so that duplicates show without a second fetch
READ_AHEAD_BYTES = 8 << 20  # reading less is all Python, and a thread would only fight over the interpreter


@dataclass(frozen=True)
class Reading:
    key: str  # changes with the weights, the examples and the settings
    arrays: Arrays | None  # None if they are stored already


class Job:
    """Loads checkpoints into the meter's model, and reads it. What is `stored` is not read again."""

    def __init__(self, run: Run, meter: Meter, stored: Container[str]) -> None:
        self._run, self._meter, self._model, self._stored = run, meter, meter.model, stored
        self._with_accuracy = all(one.score is None for one in run.checkpoints)
        self._setup = meter.fingerprint(self._with_accuracy)
        self._rest: dict[frozenset[str], str] = {}
        size = sum(tensor.nbytes for tensor in self._model.parameters())
        self._reads_ahead = run.is_local and size > READ_AHEAD_BYTES
        self._staging = CudaStaging(meter.device, size) if meter.device.type == "cuda" else Staging()

    def readings(self, checkpoints: Sequence[Checkpoint]) -> Generator[Reading | CheckpointError, None, None]:
        """One for each, in order. The next checkpoint is fetched while this one computes."""
        with ThreadPoolExecutor(1) as reader:

            def fetch(checkpoint: Checkpoint) -> Callable[[], tuple[Fetched, str] | None]:
                work = partial(self._fetch, checkpoint)
                return reader.submit(work).result if self._reads_ahead else work

            fetches = map(fetch, checkpoints)
            coming = list(islice(fetches, 1))
            for checkpoint in checkpoints:
                try:
                    try:
                        key, content = self._load(checkpoint, coming.pop()())
                    finally:  # only now, so that one checkpoint's memory serves them all
                        coming += islice(fetches, 1)
                    yield Reading(key, None if key in self._stored else self._read(content))
                except CheckpointError as error:
                    yield error

    def _fetch(self, checkpoint: Checkpoint) -> tuple[Fetched, str] | None:
        """The tensors and their digest, unless a hub revision's name shows that they are not needed."""
        if checkpoint.revision and digest(self._setup, checkpoint.revision) in self._stored:
            return None
        fetched = self._run.fetch(checkpoint, self._model, self._staging.allocate)
        content = weights_digest(fetched.tensors)
        if fetched.convert is None:  # converting happens on the CPU
            fetched = Fetched(self._staging.forward(fetched.tensors))
        return fetched, content

    def _load(self, checkpoint: Checkpoint, found: tuple[Fetched, str] | None) -> tuple[str, str]:
        """The reading's key, and the weights' digest."""
        if found is None:
            return digest(self._setup, checkpoint.revision), ""
        state, content = found[0].state(), found[1]
        identity = [checkpoint.revision] if checkpoint.revision else [content, self._digest_of_rest(state)]
        if (key := digest(self._setup, *identity)) not in self._stored:
            check_finite(state)
            # The keys were matched strictly; an adapter's are a subset on purpose.
            self._model.load_state_dict(state, strict=False)
            self._staging.wait()
        return key, content

    def _read(self, content: str) -> Arrays:
        arrays = self._meter.read(self._with_accuracy)
        return arrays | {WEIGHTS: np.frombuffer(bytes.fromhex(content), np.uint8)}

    def _digest_of_rest(self, state: dict[str, Tensor]) -> str:
        """An adapter's numbers also depend on the base model's weights, which no checkpoint holds."""
        if (loaded := frozenset(state)) not in self._rest:
            rest = {key: value for key, value in self._model.state_dict().items() if key not in loaded}
            self._rest[loaded] = weights_digest(rest)
        return self._rest[loaded]
