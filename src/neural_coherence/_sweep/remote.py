"""A sweep's reading on a Ray cluster. The driver has read the examples, and keeps the store."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from neural_coherence._checkpoints.records import Checkpoint
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._cluster.pool import Pool
from neural_coherence._cluster.session import connected
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._models.placement import borrowed
from neural_coherence._probe.measurement import Measurement
from neural_coherence._settings import Precision, RunSettings
from neural_coherence._sweep.reader import CheckpointReader, FetchError, Reading, Readings


@contextmanager
def on_cluster(
    saved: SavedRun, measurement: Measurement, settings: RunSettings, asked: Precision
) -> Iterator[Callable[[Sequence[Checkpoint], Container[str]], Readings]]:
    """Gives what stands in for `CheckpointReader.readings`."""

    def readings(checkpoints: Sequence[Checkpoint], stored: Container[str]) -> Readings:
        with closing(pool.map(partial(_read, saved, stored, precision), checkpoints)) as results:
            for checkpoint, reading in zip(checkpoints, results, strict=True):
                if isinstance(reading, FetchError):
                    # Leaving out a good checkpoint because one node lacks a mount could change the pick.
                    with suppress(CheckpointError):
                        saved.fetch(checkpoint, measurement.model)
                        raise CoherenceError(
                            f"A Ray worker cannot read {checkpoint.path} ({reading}), though this machine "
                            "can. Keep the run on storage that every node has at the same path."
                        )
                yield reading

    prepare = partial(_placed, measurement.portable(saved.lacks_scores))
    with connected(settings.ray), closing(Pool(prepare, settings.device, len(saved.checkpoints))) as pool:
        # What "auto" means depends on the hardware, so one worker decides for the driver and all others.
        (decided,) = pool.map(Measurement.tune, [asked])
        precision = measurement.tune(decided)
        yield readings


def _placed(measurement: Measurement, device: str) -> Measurement:
    with borrowed(measurement.model, device, is_users=False):
        return measurement


def _read(
    saved: SavedRun,
    stored: Container[str],
    precision: Precision,
    measurement: Measurement,
    checkpoint: Checkpoint,
) -> Reading | CheckpointError:
    measurement.tune(precision)
    (reading,) = CheckpointReader(saved, measurement).readings([checkpoint], stored)
    return reading
