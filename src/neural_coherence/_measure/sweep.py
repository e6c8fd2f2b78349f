"""Measure saved weights, one checkpoint after another."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from warnings import warn

import torch
from torch import nn

from neural_coherence._cluster import check_cluster_options, connected
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.job import Job, Reading
from neural_coherence._measure.models import borrowed, meter_for, model_for
from neural_coherence._measure.remote import agree_on_precision, pool_for, remote_readings
from neural_coherence._measure.shortcuts import Precision, check_precision, has_fast_bfloat16
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head
from neural_coherence._readers.runs import Checkpoint, Run, open_run
from neural_coherence._selection import check_choices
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
        progress: Called as `progress(done, total)`.
        **options: `targets` (several, by name), `include`, `exclude`, `forward`, `batch_size`,
            `max_source`, `groups`, `preprocess`, `image_size`, `mean`, `std` and `text_column`.
    """
    check_choices(only_for or "auto", head)
    check_precision(precision)
    if ray:
        check_cluster_options(ray, device)
    table = source_score if isinstance(source_score, str | PathLike) else None
    run = open_run(
        checkpoints,
        weights=weights,
        metric=metric,
        scores=table,
        higher_is_better=higher_is_better,
        trust_pickle=trust_pickle,
    )
    skipped = tuple(f"{one.path}: {one.reason}" for one in run.skipped)
    if message := shortage(len(run.checkpoints), run, skipped):
        raise CoherenceError(message)
    if source_score is not None and not isinstance(source_score, str | PathLike):
        _use_scores(run, source_score, higher_is_better is not False)
    with ExitStack() as stack:
        stored = stack.enter_context(closing(Store(Path(store)))) if store is not None else None
        known, is_users = stored.keys() if stored else (), isinstance(model, nn.Module)
        here = device
        if ray:
            stack.enter_context(connected(ray))
            here = None if is_users else "cpu"  # only to find its layers; `device` is the workers'
        built = model_for(run, model)
        stack.enter_context(borrowed(built.model, here, is_users))
        meter = meter_for(run, built, options | {"source": source, "target": target, "precision": precision})
        if only_for is not None:
            meter.narrow_to(RULES[only_for], head)
        if ray:
            pool = stack.enter_context(closing(pool_for(run, meter, device)))
            readings = remote_readings(pool, run, meter, known, agree_on_precision(pool, meter, precision))
        else:
            if precision == "bfloat16" and not has_fast_bfloat16(meter.device):
                warn("This hardware is not built for bfloat16; float32 is far faster on it.", stacklevel=2)
            readings = Job(run, meter, known).readings(run.checkpoints)
        stack.callback(readings.close)
        header = meter.header()
        header = replace(
            header,
            metric=run.metric,
            notes=tuple(filter(None, (built.description, *run.notes, *header.notes))),
            skipped=skipped,
            origin=Origin(run.weights == "EMA", str(checkpoints) if run.checkpoints[0].revision else None),
        )
        return _collect(run, readings, header, stored, progress or (lambda done, total: None))


def _collect(
    run: Run,
    readings: Iterable[Reading | CheckpointError],
    header: Header,
    store: Store | None,
    progress: Progress,
) -> Trajectories:
    """Each checkpoint's numbers go to the store as they come."""
    entries: list[Entry] = []
    first_with: dict[bytes, Checkpoint] = {}
    total, left_out = len(run.checkpoints), []
    progress(0, total)
    for done, (checkpoint, reading) in enumerate(zip(run.checkpoints, readings, strict=True), start=1):
        if isinstance(reading, CheckpointError):
            left_out.append(f"{checkpoint.path}: {reading}")
        else:
            entry = _entry(checkpoint, reading, store)
            if (first := first_with.setdefault(entry.arrays[WEIGHTS].tobytes(), checkpoint)) is checkpoint:
                entries.append(entry)
                if store and reading.arrays:
                    store.write(replace(header, expected=total, left_out=tuple(left_out)), entries)
            else:
                left_out.append(f"{checkpoint.path}: the same weights as {first.path}")
        progress(done, total)
    if message := shortage(len(entries), run, left_out):
        raise CoherenceError(message)
    header = replace(header, left_out=tuple(left_out))
    if store:
        store.write(header, entries)
    return Trajectories.from_entries(header, entries)


def _entry(checkpoint: Checkpoint, reading: Reading, store: Store | None) -> Entry:
    arrays = store.reading(reading.key) if store and not reading.arrays else reading.arrays
    assert arrays is not None
    # Absolute, since a stored result is read from anywhere.
    path = checkpoint.path if checkpoint.revision else str(Path(checkpoint.path).absolute())
    return Entry(checkpoint.step, path, checkpoint.score, arrays, reading.key)


def _use_scores(run: Run, scores: Sequence[float] | Mapping[int, float], higher_is_better: bool) -> None:
    steps = [one.step for one in run.checkpoints]
    if isinstance(scores, Mapping) and scores.keys().isdisjoint(steps):
        raise CoherenceError(f"source_score has none of the checkpoints' steps, {steps[0]} to {steps[-1]}.")
    try:
        listed = map(scores.get, steps) if isinstance(scores, Mapping) else scores
        values = [math.nan if score is None else float(score) for score in listed]
    except (TypeError, ValueError) as error:
        raise CoherenceError(f"source_score must be a list of numbers or a CSV file: {error}.") from error
    if len(values) != len(run.checkpoints):
        raise CoherenceError(f"source_score has {len(values)} values for {len(run.checkpoints)} checkpoints.")
    run.checkpoints = tuple(replace(one, score=v) for one, v in zip(run.checkpoints, values, strict=True))
    run.metric, run.higher_is_better = None, higher_is_better
    run.notes = tuple(note for note in run.notes if not note.startswith("The source score is"))


def shortage(count: int, run: Run, left_out: Sequence[str]) -> str | None:
    """Why `count` checkpoints are too few, if they are."""
    if count >= MIN_CHECKPOINTS:
        return None
    reasons = "".join(f"\n  left out {line}" for line in left_out[:5])
    advice = f" {run.keep_more}" * (len(run.checkpoints) < MIN_CHECKPOINTS)
    return f"Too few usable checkpoints: {count}, and a choice needs {MIN_CHECKPOINTS}.{advice}{reasons}"
