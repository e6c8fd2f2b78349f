"""A sweep's job on a Ray cluster. The driver has read the examples, and keeps the store."""

from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from neural_coherence._cluster import Pool
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.job import FetchError, Job, Reading, lacks_scores
from neural_coherence._measure.meter import Meter
from neural_coherence._measure.models import borrowed
from neural_coherence._measure.shortcuts import Precision
from neural_coherence._readers.runs import Checkpoint, Run


def pool_for(run: Run, meter: Meter, device: object) -> Pool[Meter]:
    return Pool(partial(_placed, meter.portable(lacks_scores(run))), device, len(run.checkpoints))


def agree_on_precision(pool: Pool[Meter], meter: Meter, asked: Precision) -> Precision:
    """What "auto" means depends on the hardware, so one worker decides for the driver and all others."""
    (precision,) = pool.map(_suited, [asked])
    return meter.suit_device(precision)


def remote_readings(
    pool: Pool[Meter],
    run: Run,
    meter: Meter,
    precision: Precision,
    checkpoints: Sequence[Checkpoint],
    stored: Container[str],
) -> Generator[Reading | CheckpointError, None, None]:
    """As `Job.readings` gives them."""
    job = partial(_readings, run, stored, precision)
    with closing(pool.map(job, checkpoints)) as readings:
        for checkpoint, reading in zip(checkpoints, readings, strict=True):
            if isinstance(reading, FetchError):
                _check_fault_is_the_files(run, checkpoint, meter, reading)
            yield reading


def _check_fault_is_the_files(run: Run, checkpoint: Checkpoint, meter: Meter, fault: FetchError) -> None:
    """Leaving out a good checkpoint because one node lacks a mount could change the pick."""
    with suppress(CheckpointError):
        run.fetch(checkpoint, meter.model)
        advice = "Keep the run on storage that every node has at the same path."
        raise CoherenceError(
            f"A Ray worker cannot read {checkpoint.path} ({fault}), though this machine can. "
            + (advice if run.is_local else "Give every node access to the hub, and run this again.")
        )


def _placed(meter: Meter, device: str) -> Meter:
    with borrowed(meter.model, device, is_users=False):
        return meter


def _suited(meter: Meter, asked: Iterable[Precision]) -> Iterator[Precision]:
    return map(meter.suit_device, asked)


def _readings(
    run: Run,
    stored: Container[str],
    precision: Precision,
    meter: Meter,
    checkpoints: Iterable[Checkpoint],
) -> Iterator[Reading | CheckpointError]:
    meter.suit_device(precision)
    return Job(run, meter, stored).readings(checkpoints)
