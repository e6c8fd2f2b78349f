"""Measure saved weights, one checkpoint after another."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.fingerprint import check_finite, digest, weights_digest
from neural_coherence._measure.meter import Meter
from neural_coherence._measure.models import borrowed, meter_for, model_for
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head
from neural_coherence._readers.runs import Checkpoint, Run, open_run
from neural_coherence._selection import check_choices
from neural_coherence._store import Arrays, Entry, Header, Origin, Store
from neural_coherence._trajectories import Trajectories

AnyPath = str | PathLike[str]
Progress = Callable[[int, int], None]
MIN_CHECKPOINTS = 2
WEIGHTS = "weights_digest"  # kept beside the numbers, so that duplicates show without a second fetch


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
        trust_pickle: Allow full unpickling, which can run code from the files.
        progress: Called as `progress(done, total)`.
        **options: `targets` (several, by name), `include`, `exclude`, `forward`, `batch_size`,
            `max_source`, `groups`, `preprocess`, `image_size`, `mean`, `std` and `text_column`.
    """
    check_choices(only_for or "auto", head)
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
        built = model_for(run, model)
        network = stack.enter_context(borrowed(built.model, device, is_users=isinstance(model, nn.Module)))
        meter = meter_for(run, built, options | {"source": source, "target": target})
        if only_for is not None:
            meter.narrow_to(RULES[only_for], head)
        header = meter.header()
        header = replace(
            header,
            metric=run.metric,
            notes=tuple(filter(None, (built.description, *run.notes, *header.notes))),
            skipped=skipped,
            origin=Origin(run.weights == "EMA", str(checkpoints) if run.checkpoints[0].revision else None),
        )
        return _Sweep(run, network, meter, stored).run(header, progress or (lambda done, total: None))


@dataclass(frozen=True)
class _Weights:
    key: str  # under which the store holds their numbers
    state: Mapping[str, Tensor] = field(default_factory=dict)  # not fetched for a stored hub revision
    digest: str = ""


class _Sweep:
    def __init__(self, run: Run, model: nn.Module, meter: Meter, store: Store | None) -> None:
        self._run, self._model, self._meter, self._store = run, model, meter, store
        self._with_accuracy = all(one.score is None for one in run.checkpoints)
        self._setup = meter.fingerprint(self._with_accuracy)
        self._stored = store.keys() if store else set()
        self._first_with: dict[bytes, Checkpoint] = {}
        self._base_digest = cache(self._digest_of_rest)

    def run(self, header: Header, progress: Progress) -> Trajectories:
        entries: list[Entry] = []
        total, left_out = len(self._run.checkpoints), []
        progress(0, total)
        with ThreadPoolExecutor(1) as reader:
            for done, (checkpoint, fetch) in enumerate(self._one_ahead(reader), start=1):
                try:
                    entries.append(self._entry(checkpoint, fetch()))
                except CheckpointError as error:
                    left_out.append(f"{checkpoint.path}: {error}")
                else:
                    if self._store and entries[-1].key not in self._stored:
                        self._store.write(replace(header, expected=total, left_out=tuple(left_out)), entries)
                progress(done, total)
        if message := shortage(len(entries), self._run, left_out):
            raise CoherenceError(message)
        header = replace(header, left_out=tuple(left_out))
        if self._store:
            self._store.write(header, entries)
        return Trajectories.from_entries(header, entries)

    def _one_ahead(self, reader: ThreadPoolExecutor) -> Iterator[tuple[Checkpoint, Callable[[], _Weights]]]:
        """Each checkpoint with a way to get its weights. The next one is read while this one computes."""
        checkpoints = self._run.checkpoints
        coming: dict[int, Future[_Weights]] = {}

        def fetch(position: int) -> _Weights:
            try:
                return coming.pop(position).result() if coming else self._read(checkpoints[position])
            finally:
                if self._run.reads_in_background and position + 1 < len(checkpoints):
                    coming[position + 1] = reader.submit(self._read, checkpoints[position + 1])

        return ((checkpoint, partial(fetch, position)) for position, checkpoint in enumerate(checkpoints))

    def _read(self, checkpoint: Checkpoint) -> _Weights:
        if checkpoint.revision and (key := digest(self._setup, checkpoint.revision)) in self._stored:
            return _Weights(key)
        state = self._run.read(checkpoint, self._model)
        check_finite(state)
        content = weights_digest(state)
        if checkpoint.revision:
            return _Weights(key, state, content)
        return _Weights(digest(self._setup, content, self._base_digest(frozenset(state))), state, content)

    def _digest_of_rest(self, loaded: frozenset[str]) -> str:
        """An adapter's numbers also depend on the base model's weights, which no checkpoint holds."""
        return weights_digest({key: v for key, v in self._model.state_dict().items() if key not in loaded})

    def _entry(self, checkpoint: Checkpoint, weights: _Weights) -> Entry:
        key = weights.key
        arrays = self._store.reading(key) if self._store and key in self._stored else self._measure(weights)
        first = self._first_with.setdefault(arrays[WEIGHTS].tobytes(), checkpoint)
        if first is not checkpoint:
            raise CheckpointError(f"the same weights as {first.path}")
        # Absolute, since a stored result is read from anywhere.
        path = checkpoint.path if checkpoint.revision else str(Path(checkpoint.path).absolute())
        return Entry(checkpoint.step, path, checkpoint.score, arrays, key)

    def _measure(self, weights: _Weights) -> Arrays:
        # `Run.read` has matched the keys strictly; an adapter's are a subset on purpose.
        self._model.load_state_dict(weights.state, strict=False)
        arrays = self._meter.read(self._with_accuracy)
        return arrays | {WEIGHTS: np.frombuffer(bytes.fromhex(weights.digest), np.uint8)}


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
