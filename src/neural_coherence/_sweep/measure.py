"""Measure saved weights, one checkpoint after another."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from neural_coherence._checkpoints import open_run
from neural_coherence._checkpoints.hub_model import fetched_if_published
from neural_coherence._checkpoints.records import Checkpoint
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._checkpoints.trainers.hub import is_series
from neural_coherence._cluster.session import check_cluster_options
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._examples.sets import named_targets
from neural_coherence._models.acceleration import has_fast_bfloat16
from neural_coherence._models.placement import borrowed
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.diagnosis import as_arrays
from neural_coherence._results.entries import Entry, Header, Origin
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.remote_store import store_at
from neural_coherence._results.stamps import stamp_of
from neural_coherence._results.store import Store
from neural_coherence._results.trajectories import WEIGHTS, Trajectories
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.rule import Head, rule_named
from neural_coherence._settings import (
    AnyPath,
    Precision,
    ProbeSettings,
    RunSettings,
    WeightsChoice,
    settings_of,
)
from neural_coherence._shift.diagnosing import diagnose_measured
from neural_coherence._sweep.reader import CheckpointReader, Reading, check_saved_run, load_checkpoint
from neural_coherence._sweep.remote import on_cluster
from neural_coherence._sweep.reuse import reusable
from neural_coherence._urls import TransferError

Progress = Callable[[int, int], None]
MIN_CHECKPOINTS = 2


class ShortageError(CoherenceError):
    """A run has too few checkpoints that can be used."""


def measure(
    model: nn.Module | str | None,
    checkpoints: AnyPath | Sequence[AnyPath],
    *,
    source: object,
    target: object = None,
    source_score: Sequence[float] | Mapping[int, float] | AnyPath | None = None,
    higher_is_better: bool | None = None,
    metric: str | None = None,
    weights: WeightsChoice = "auto",
    store: AnyPath | None = None,
    only_for: str | None = None,
    head: Head = "reuse",
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    ray: bool | str = False,
    trust_pickle: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Trajectories:
    """Measure every checkpoint of a run on source and target examples.

    Args:
        model: The architecture, which is left as it was found. Or `"timm:NAME"`, `"torchvision:NAME"`,
            `"FILE.py:factory"`; or None to build it from the run's own files.
        checkpoints: A run's folder, a list of checkpoints in training order, or `"hf://org/name"` for
            a series of revisions. To compare it with other runs, also one checkpoint or `"org/name"`.
        source: Held-out examples of the training data. A tensor, a list, a Dataset, a DataLoader, a
            dict of tensors or a path.
        target: Examples of the data that the model will meet.
        source_score: One validation score a checkpoint, as a list, by step, or as a CSV file. By
            default it comes from the trainer's log, or else is the accuracy on a labelled `source`.
        store: A file that gets each checkpoint's numbers as they come, so that the sweep resumes.
        only_for: A rule's name, to measure no more than it reads with this `head`. For "auto" on a
            classifier that is the target alone, and several times faster.
        progress: Called as `progress(done, total)`.
        **options: `targets`, several by name, and the fields of `ProbeSettings`. The other keywords are
            those of `RunSettings`.

    Returns:
        The measurements, for `select_checkpoint` and `report`.

    Raises:
        CoherenceError: The run, the model or the examples cannot be used, or do not fit together.
        StoreError: `store` cannot be written, or holds another run.

    Example:
        >>> run = nc.measure(model, "runs/exp1", source="data/val", target=five_images)
    """
    targets = named_targets(target, options.pop("targets", None))
    scoring = {"source_score": source_score, "higher_is_better": higher_is_better, "metric": metric}
    running = {"device": device, "precision": precision, "ray": ray, "trust_pickle": trust_pickle}
    reading, probing = settings_of(options | scoring | running | {"weights": weights})
    saved = open_run(checkpoints if is_series(checkpoints) else fetched_if_published(checkpoints), reading)
    fewest = min(MIN_CHECKPOINTS, len(saved.checkpoints))
    sweep = Sweep(saved, model, source, targets, reading, probing, fewest)
    return sweep.measure(None if store is None else store_at(store), only_for, head, progress)


@dataclass(frozen=True)
class Sweep:
    """A saved run, and all that it is measured with."""

    saved: SavedRun
    model: nn.Module | str | None
    source: object
    targets: Mapping[str, object]
    reading: RunSettings
    probing: ProbeSettings
    fewest: int = MIN_CHECKPOINTS  # usable checkpoints; one will do where other runs are the alternative

    @contextmanager
    def prepared(self) -> Iterator[Measurement]:
        """With the model in place. The user's gets its weights back afterwards."""
        if self.reading.ray:
            check_cluster_options(self.reading.ray, self.reading.device)
        is_users, built = isinstance(self.model, nn.Module), self.saved.model(self.model)
        # With Ray, `device` is the workers', and here the model runs only to show its layers.
        device = (None if is_users else "cpu") if self.reading.ray else self.reading.device
        with borrowed(built.model, device, is_users):
            yield Measurement(built, self.source, self.targets, self.probing, self.saved.metric)

    def measure(
        self, store: Store | None, only_for: str | None, head: Head, progress: Progress | None
    ) -> Trajectories:
        rule_named(only_for or "auto", RULES, head)
        skipped = list(map(str, self.saved.skipped))
        if message := shortage(len(self.saved.checkpoints), self.saved, skipped, self.fewest):
            raise ShortageError(message)
        with self.prepared() as measurement:
            return self.read_all(measurement, store, only_for, head, progress)

    def read_all(
        self,
        measurement: Measurement,
        store: Store | None,
        only_for: str | None,
        head: Head,
        progress: Progress | None,
    ) -> Trajectories:
        saved, precision = self.saved, self.probing.precision or "float32"
        if self.probing.check_setup and (head == "reuse" or saved.lacks_scores):
            check_saved_run(saved, measurement)
        if only_for is not None:
            measurement.narrow_to(RULES[only_for], head)
        with ExitStack() as stack:
            if self.reading.ray:
                read = stack.enter_context(on_cluster(saved, measurement, self.reading, precision))
            else:
                if precision == "bfloat16" and not has_fast_bfloat16(measurement.probe.caller.device):
                    warnings.warn(
                        "This hardware is not built for bfloat16; float32 is far faster on it.", stacklevel=2
                    )
                read = CheckpointReader(saved, measurement).readings
            prefix, known = "", set[str]()
            if store:
                stack.callback(store.close)
                setup = measurement.fingerprint(saved.lacks_scores)
                prefix, known = reusable(store, setup, saved.checkpoints, lambda some: list(read(some, ())))
            gathered = _Gathered(saved, header_of(saved, measurement), store, prefix, self.fewest)
            readings = stack.enter_context(closing(read(saved.checkpoints, known)))
            entries = gathered.entries(readings, progress or (lambda done, total: None))
            run = Trajectories.from_entries(gathered.header, entries, len(saved.checkpoints))
            run = replace(run, header=replace(run.header, left_out=gathered.header.left_out))
            return gathered.diagnosed(run, measurement) if self.probing.diagnose else run


def header_of(saved: SavedRun, measurement: Measurement) -> Header:
    header = measurement.header()
    return replace(
        header,
        metric=saved.metric,
        higher_is_better=saved.higher_is_better,
        notes=(*saved.notes, *header.notes),
        skipped=tuple(map(str, saved.skipped)),
        origin=Origin(saved.weights == "EMA", saved.address),
    )


def shortage(
    count: int, saved: SavedRun, left_out: Sequence[str], fewest: int = MIN_CHECKPOINTS
) -> str | None:
    """Why `count` checkpoints are too few, if they are."""
    if count >= fewest:
        return None
    reasons = "".join(f"\n  left out {line}" for line in left_out[:5])
    advice = f" {saved.keep_more}" * (len(saved.checkpoints) < fewest)
    return f"Too few usable checkpoints: {count}, and a choice needs {fewest}.{advice}{reasons}"


@dataclass
class _Gathered:
    """Sends each checkpoint's numbers to the store as they come, and notes what is left out."""

    saved: SavedRun
    header: Header
    store: Store | None
    prefix: str
    fewest: int
    sources: dict[int, tuple[Checkpoint, str]] = field(default_factory=dict)  # with its key, by the step

    def entries(self, readings: Iterable[Reading | CheckpointError], progress: Progress) -> Iterator[Entry]:
        store, checkpoints = self.store, self.saved.checkpoints
        listed: dict[bytes, Entry] = {}  # by their weights, and without their arrays
        keys: set[str | None] = set()
        stamps = [stamp_of(one.path) for one in checkpoints]  # before reading, so that any later write shows
        progress(0, len(checkpoints))
        for index, (checkpoint, reading) in enumerate(zip(checkpoints, readings, strict=True)):
            if isinstance(reading, CheckpointError):
                self._leave_out(checkpoint, reading)
            else:
                key = self.prefix + reading.key
                arrays = store.reading(key) if store and not reading.arrays else reading.arrays
                entry = Entry(
                    checkpoint.step, checkpoint.location, checkpoint.score, arrays, key, stamps[index]
                )
                if twin := listed.get(weights := arrays[WEIGHTS].tobytes()):
                    self._leave_out(checkpoint, f"the same weights as {twin.path}")
                else:
                    if store and reading.arrays:
                        store.write(
                            replace(self.header, expected=len(checkpoints)), [*listed.values(), entry], keys
                        )
                    listed[weights] = replace(entry, arrays={})
                    keys.add(key)
                    self.sources[checkpoint.step] = checkpoint, key
                    yield entry
            progress(index + 1, len(checkpoints))
        if message := shortage(len(listed), self.saved, self.header.left_out, self.fewest):
            raise ShortageError(message)
        if store:
            store.write(self.header, list(listed.values()), keys)

    def diagnosed(self, run: Trajectories, measurement: Measurement) -> Trajectories:
        """At source validation's pick, unless its stored reading has that already."""
        step = int(run.steps[run.source_best])
        if step in run.diagnoses or not measurement.can_compare:
            return run
        checkpoint, key = self.sources[step]
        try:
            load_checkpoint(self.saved, checkpoint, measurement)
            found = diagnose_measured(measurement)
        except TransferError:
            raise
        except CoherenceError as error:  # the pick stands without it
            note = Note(Kind.NOT_DIAGNOSED, f"There is no test for a shift. {error}")
            return replace(run, header=replace(run.header, notes=(*run.header.notes, note)))
        if self.store:
            self.store.amend(key, as_arrays(found))
        return replace(run, diagnoses={**run.diagnoses, step: found})

    def _leave_out(self, checkpoint: Checkpoint, reason: object) -> None:
        self.header = replace(self.header, left_out=(*self.header.left_out, f"{checkpoint.path}: {reason}"))
