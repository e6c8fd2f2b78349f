"""Measure saved weights, one checkpoint after another."""

import math
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from warnings import warn

import torch
from torch import nn

from neural_coherence._cluster import check_cluster_options, connected
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure import setup_check
from neural_coherence._measure.fingerprint import check_finite
from neural_coherence._measure.job import Job, Reading, lacks_scores
from neural_coherence._measure.loading import load_weights
from neural_coherence._measure.meter import Meter
from neural_coherence._measure.models import borrowed, meter_for, model_for
from neural_coherence._measure.remote import agree_on_precision, pool_for, remote_readings
from neural_coherence._measure.reuse import location_of, reusable
from neural_coherence._measure.shortcuts import Precision, check_precision, has_fast_bfloat16
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head
from neural_coherence._readers.runs import Checkpoint, Run, open_run
from neural_coherence._readers.runs.metric_names import is_accuracy
from neural_coherence._selection import check_choices
from neural_coherence._stamps import stamp_of
from neural_coherence._store import Entry, Header, Origin, Store
from neural_coherence._trajectories import WEIGHTS, Trajectories

AnyPath = str | PathLike[str]
Progress = Callable[[int, int], None]
MIN_CHECKPOINTS = 2


def measure(
    model: nn.Module | str | None,
    checkpoints: AnyPath | Sequence[AnyPath],
    *,
    source: object,
    target: object = None,
    source_score: Sequence[float] | Mapping[int, float] | AnyPath | None = None,
    higher_is_better: bool | None = None,
    metric: str | None = None,
    weights: Literal["auto", "raw", "ema"] = "auto",
    store: AnyPath | Store | None = None,
    only_for: str | None = None,
    head: Head = "reuse",
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    ray: bool | str = False,
    trust_pickle: bool = False,
    check_setup: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> Trajectories:
    """Measure every checkpoint of a run on source and target examples.

    Args:
        model: The architecture, which is left as it was found. Or `"timm:NAME"`, `"torchvision:NAME"`,
            `"FILE.py:factory"`; or None to build it from the run's own files.
        checkpoints: A run's folder, a list of checkpoints in training order, or `"hf://org/name"`.
        source: Held-out examples of the training data. A tensor, a list, a Dataset, a DataLoader, a
            dict of tensors or a path.
        target: Examples of the data that the model will meet.
        source_score: One validation score a checkpoint, as a list, by step, or as a CSV file. By
            default it comes from the trainer's log, or else is the accuracy on a labelled `source`.
        higher_is_better: By default told from the metric's name, and true for a list of scores.
        metric: Which logged metric is the source score.
        weights: Which weights to measure where a checkpoint holds both raw and EMA ones.
        store: A file that gets each checkpoint's numbers as they come. What it holds already for the
            same weights, examples and settings is not measured again.
        only_for: A rule's name, to measure no more than it reads with this `head`. For "auto" on a
            classifier that is the target alone, and several times faster.
        device: Where to run. By default where the model is; one that is built here uses CUDA if present.
        precision: Of the forward pass. "auto" is bfloat16 for a large model on hardware that is built
            for it, and otherwise "float32".
        ray: Measure on a Ray cluster: True for the one that `ray.init` finds, or else a new one on this
            machine; or a cluster's address. Every node must be able to read the checkpoints.
        trust_pickle: Allow full unpickling, which can run code from the files.
        check_setup: Refuse a model whose accuracy on a labelled `source` shows a wrong set-up.
        progress: Called as `progress(done, total)`.
        **options: `targets` (several, by name), `include`, `exclude`, `forward`, `batch_size`,
            `max_source`, `groups`, `preprocess`, `image_size`, `mean`, `std` and `text_column`.
    """
    check_choices(only_for or "auto", head)
    check_precision(precision)
    if ray:
        check_cluster_options(ray, device)
    run = open_run(
        checkpoints,
        weights=weights,
        metric=metric,
        scores=source_score,
        higher_is_better=higher_is_better,
        trust_pickle=trust_pickle,
    )
    skipped = tuple(f"{one.path}: {one.reason}" for one in run.skipped)
    if message := shortage(len(run.checkpoints), run, skipped):
        raise CoherenceError(message)

    with ExitStack() as stack:
        stored = Store(Path(store)) if isinstance(store, str | PathLike) else store
        if stored:
            stack.callback(stored.close)
        here, is_users = device, isinstance(model, nn.Module)
        if ray:
            stack.enter_context(connected(ray))
            here = None if is_users else "cpu"  # only to find its layers; `device` is the workers'
        built = model_for(run, model)
        stack.enter_context(borrowed(built.model, here, is_users))
        meter = meter_for(run, built, options | {"source": source, "target": target, "precision": precision})
        if check_setup and meter.has_labelled_source and (head == "reuse" or lacks_scores(run)):
            _check_setup(run, meter)
        if only_for is not None:
            meter.narrow_to(RULES[only_for], head)
        if ray:
            pool = stack.enter_context(closing(pool_for(run, meter, device)))
            read = partial(remote_readings, pool, run, meter, agree_on_precision(pool, meter, precision))
        else:
            if precision == "bfloat16" and not has_fast_bfloat16(meter.device):
                warn("This hardware is not built for bfloat16; float32 is far faster on it.", stacklevel=2)
            read = partial(_local_readings, run, meter)
        prefix, known = "", set[str]()
        if stored:
            setup = meter.fingerprint(lacks_scores(run))
            prefix, known = reusable(stored, setup, run.checkpoints, lambda some: list(read(some, ())))
        readings = stack.enter_context(closing(read(run.checkpoints, known)))
        header = meter.header()
        header = replace(
            header,
            metric=run.metric,
            notes=tuple(filter(None, (built.description, *run.notes, *header.notes))),
            skipped=skipped,
            origin=Origin(run.weights == "EMA", str(checkpoints) if run.checkpoints[0].revision else None),
        )
        left_out: list[str] = []
        entries = _entries(
            run, readings, header, stored, prefix, left_out, progress or (lambda done, total: None)
        )
        measured = Trajectories.from_entries(header, entries, len(run.checkpoints))
        return replace(measured, header=replace(measured.header, left_out=tuple(left_out)))


def _check_setup(run: Run, meter: Meter) -> None:
    """On the best checkpoint. With no scores, on the last and, in case that has diverged, on the middle."""
    scored = [one for one in run.checkpoints if one.score is not None and math.isfinite(one.score)]
    best = sorted(scored, key=lambda one: one.score or 0, reverse=run.higher_is_better)[:1]
    faults = []
    for checkpoint in best or (run.checkpoints[-1], run.checkpoints[len(run.checkpoints) // 2]):
        try:
            check_finite(state := run.read(checkpoint, meter.model))
            load_weights(meter.model, state)
            logged = checkpoint.score if best and run.metric and is_accuracy(run.metric) else None
            setup_check.check_setup(meter.source_predictions(), logged, checkpoint.path)
            return
        except CheckpointError:  # the sweep names it
            continue
        except setup_check.SetupError as error:
            faults.append(error)
    if faults:
        raise faults[0]


def _local_readings(
    run: Run, meter: Meter, checkpoints: Sequence[Checkpoint], known: Container[str]
) -> Generator[Reading | CheckpointError, None, None]:
    return Job(run, meter, known).readings(checkpoints)


def _entries(
    run: Run,
    readings: Iterable[Reading | CheckpointError],
    header: Header,
    store: Store | None,
    prefix: str,
    left_out: list[str],
    progress: Progress,
) -> Iterator[Entry]:
    """Each checkpoint's numbers go to the store as they come."""
    listed: list[Entry] = []
    keys: set[str | None] = set()
    first_with: dict[bytes, Checkpoint] = {}
    total = len(run.checkpoints)
    stamps = [stamp_of(one.path) for one in run.checkpoints]  # before reading, so that any later write shows
    progress(0, total)
    for index, (checkpoint, reading) in enumerate(zip(run.checkpoints, readings, strict=True)):
        if isinstance(reading, CheckpointError):
            left_out.append(f"{checkpoint.path}: {reading}")
        else:
            key = prefix + reading.key
            arrays = store.reading(key) if store and not reading.arrays else reading.arrays
            assert arrays is not None
            entry = Entry(
                checkpoint.step, location_of(checkpoint), checkpoint.score, arrays, key, stamps[index]
            )
            if (first := first_with.setdefault(arrays[WEIGHTS].tobytes(), checkpoint)) is checkpoint:
                if store and reading.arrays:
                    store.write(
                        replace(header, expected=total, left_out=tuple(left_out)), [*listed, entry], keys
                    )
                listed.append(replace(entry, arrays={}))
                keys.add(key)
                yield entry
            else:
                left_out.append(f"{checkpoint.path}: the same weights as {first.path}")
        progress(index + 1, total)
    if message := shortage(len(listed), run, left_out):
        raise CoherenceError(message)
    if store:
        store.write(replace(header, left_out=tuple(left_out)), listed, keys)


def shortage(count: int, run: Run, left_out: Sequence[str]) -> str | None:
    """Why `count` checkpoints are too few, if they are."""
    if count >= MIN_CHECKPOINTS:
        return None
    reasons = "".join(f"\n  left out {line}" for line in left_out[:5])
    advice = f" {run.keep_more}" * (len(run.checkpoints) < MIN_CHECKPOINTS)
    return f"Too few usable checkpoints: {count}, and a choice needs {MIN_CHECKPOINTS}.{advice}{reasons}"
