"""Measure a model as it is now."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._measure.batching import MAX_BATCH, suitable_batch_size, uses_batch_statistics
from neural_coherence._measure.calling import (
    Caller,
    Forward,
    logits_of,
    unwrapped,
    usual_forward,
)
from neural_coherence._measure.fingerprint import digest
from neural_coherence._measure.inputs import Inputs, role_of
from neural_coherence._measure.labels import as_indices, label_notes, output_indices
from neural_coherence._measure.reducer import Reducer
from neural_coherence._measure.setup_check import COUNTS, Predictions
from neural_coherence._measure.shortcuts import Precision, check_precision, with_channels_last, with_precision
from neural_coherence._measure.survey import survey
from neural_coherence._measure.taps import KEPT_WIDTH, Taps
from neural_coherence._methods.rule import Head, Rule
from neural_coherence._readers.examples import Examples, Preprocessing
from neural_coherence._store import VERSION, Arrays, ExampleSet, Header
from neural_coherence._trajectories import ACCURACY, SOURCE, target_key

T = TypeVar("T")


class Meter:
    """Reads a model's activations on source and target examples, at whatever weights it holds.

    The model is left as it was found. Examples are read once, here, and are the same at every step.

    Args:
        source: Held-out examples of the training data: a tensor, a list, a Dataset, a DataLoader, a
            dict of tensors or a path. With labels, they give the source score where none is passed.
        target: Examples of the data that the model will meet. They need no labels.
        targets: Instead of `target`, several of them by name. They share the work on the source.
        include: Glob patterns of the layers to measure; a module's name stands for all layers in it.
        exclude: Patterns of layers to leave out.
        forward: `forward(model, batch)`, for a model that is called in an unusual way.
        higher_is_better: False if the source score is a loss or an error.
        batch_size: Changes speed, memory and rounding only. By default it suits the model's size.
        max_source: The source's moments come from a fixed sample of this many examples. By default
            a source of up to 64 is used whole, and of a larger one 16.
        groups: The target examples are kept apart in this many groups, for resampling.
        precision: As for `measure`. By default the model is called exactly as it is.
        config_places: Folders or hub names that hold the run's preprocessing.
        **preprocessing: `preprocess`, `image_size`, `mean`, `std`, `text_column`, for raw examples.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        source: object,
        target: object = None,
        targets: Mapping[str, object] | None = None,
        include: str | Sequence[str] = (),
        exclude: str | Sequence[str] = (),
        forward: Forward | None = None,
        higher_is_better: bool = True,
        batch_size: int | None = None,
        max_source: int | None = None,
        groups: int = 20,
        precision: Precision | None = None,
        config_places: Sequence[str] = (),
        **preprocessing: Any,
    ) -> None:
        _check_at_least(batch_size=(batch_size, 1), max_source=(max_source, 2), groups=(groups, 1))
        check_precision(precision or "auto")
        self._caller = Caller(unwrapped(model), forward or usual_forward)
        self._higher_is_better, self._groups = higher_is_better, groups
        prepare = Preprocessing(self._caller.model, config_places, **preprocessing)
        self._inputs = Inputs(source, target, targets, prepare, max_source)
        self._source, self._targets = self._inputs.source, self._inputs.targets
        with self._caller.evaluating():
            if precision:
                self._caller = with_channels_last(self._caller, self._source.batch([0, 1]))
            # Before any rounding, which would hide whether padding reaches the real tokens.
            self._survey = survey(self._caller, self._source, _patterns(include), _patterns(exclude))
        self._fixed_batch_size = 1 if self._survey.unbatchable else batch_size
        if uses_batch_statistics(self._caller.model):
            # Then the batch is part of the result, so source and target get batches of one size.
            size = max(2, min(MAX_BATCH, len(self._source), *map(len, self._targets.values())))
            self._fixed_batch_size = size
            self._source = self._source.sample(len(self._source) // size * size)
        self.suit_device(precision or "float32")
        self._indices = output_indices(self._caller.model, self._source, self._survey.classes, config_places)
        self._taps_source = True
        self._reducer: Reducer | None = None

    @property
    def model(self) -> nn.Module:
        return self._caller.model

    @property
    def device(self) -> torch.device:
        return self._caller.device

    @property
    def layers(self) -> tuple[str, ...]:
        """The measured layers, in execution order."""
        return tuple(layer.name for layer in self._survey.layers)

    def suit_device(self, precision: Precision) -> Precision:
        """Choose the precision and the batch size for where the model is now. Never returns "auto"."""
        plain = replace(self._caller, autocast=False)
        with plain.evaluating():
            self._caller = with_precision(plain, self._source.batch([0, 1]), precision)
        self._batch_size = self._fixed_batch_size or suitable_batch_size(
            self._caller, self._survey, self._source, [*self._targets.values()]
        )
        return "bfloat16" if self._caller.autocast else "float32"

    def portable(self, with_accuracy: bool) -> "Meter":
        """A copy for another process: with all that `read` needs, and without the user's datasets."""
        twin = copy.copy(self)
        twin._scored = self._scored if with_accuracy else None
        del twin._inputs
        return twin

    def narrow_to(self, rule: Rule, head: Head) -> None:
        """Stop measuring the source's moments, most of the work, if this rule will not read them."""
        self._taps_source = rule.reads_source_moments(head, (self._survey.classes or math.inf) <= KEPT_WIDTH)

    def read(self, with_accuracy: bool) -> Arrays:
        """One checkpoint's numbers."""
        sets = {SOURCE: (self._source, SOURCE, 0)} if self._taps_source else {}
        sets |= {target_key(name): (one, role_of(name), self._groups) for name, one in self._targets.items()}
        arrays: Arrays = {f"{SOURCE}/moments": np.empty((0, 4))}
        with self._caller.evaluating():
            for key, (examples, role, groups) in sets.items():
                taps = partial(self._tap, examples, role, groups)
                arrays |= {f"{key}/{name}": array for name, array in self._within_memory(taps).items()}
            if with_accuracy and self._scored is not None:
                arrays[ACCURACY] = np.array(
                    self._within_memory(partial(self._predict, *self._scored)).accuracy
                )
        if self.device.type != "cpu":  # a training needs that memory, and there it is cheap to get again
            self._reducer = None
        return arrays

    @property
    def has_labelled_source(self) -> bool:
        return as_indices(self._source, self._indices)[1]

    def source_predictions(self) -> Iterator[Predictions]:
        """On ever more labelled source examples, which are read only when they are asked for."""
        for count in COUNTS:
            examples = self._inputs.read_scored(limit=count)
            labels, are_outputs = as_indices(examples, self._indices)
            if labels and are_outputs:
                with self._caller.evaluating():
                    found = self._within_memory(partial(self._predict, examples, labels))
                yield found
            if examples.total <= count:
                return

    def header(self) -> Header:
        """What is common to every reading."""

        def described(examples: Examples) -> ExampleSet:
            return ExampleSet(len(examples), *as_indices(examples, self._indices))

        notes = [note for examples in (self._source, *self._targets.values()) for note in examples.notes]
        roles = {SOURCE: self._source} | {role_of(name): one for name, one in self._targets.items()}
        notes += [note for role, one in roles.items() for note in label_notes(one, self._indices, role)]
        if self._taps_source and self._source.total > len(self._source):
            notes.append(f"Source moments: {len(self._source)} of its {self._source.total:,} examples.")
        if self._caller.autocast:
            notes.append("Measured in bfloat16. Set precision to float32 to turn that off.")
        return Header(
            layers=self.layers,
            source=described(self._source),
            targets={name: described(examples) for name, examples in self._targets.items()},
            higher_is_better=self._higher_is_better,
            precision=str(torch.bfloat16 if self._caller.autocast else self._caller.dtype).split(".")[1],
            notes=tuple(dict.fromkeys(notes)),
        )

    def fingerprint(self, with_accuracy: bool) -> str:
        """Changes with the examples, the settings and the architecture. It cannot see the model's code."""
        scored = self._scored if with_accuracy else None
        return digest(
            VERSION,
            repr(self.model),
            sorted({str(parameter.dtype) for parameter in self._caller.model.parameters()}),
            (self.layers, self._groups, self._taps_source and self._source.digest),
            (self._caller.channels_last, self._caller.autocast),
            {name: examples.digest for name, examples in self._targets.items()},
            scored and (scored[0].digest, scored[1]),
        )

    @cached_property
    def _scored(self) -> tuple[Examples, list[int]] | None:
        """The labelled source examples. Read only when a score is missing, since they are many."""
        if not as_indices(self._source, self._indices)[1]:
            return None
        examples = self._inputs.read_scored()
        labels, are_outputs = as_indices(examples, self._indices)
        return (examples, labels) if labels and are_outputs else None

    def _tap(self, examples: Examples, role: str, groups: int) -> Arrays:
        size = min(self._batch_size, max(map(len, (self._source, *self._targets.values()))))
        needed = size, self._caller.dtype, self.device  # a trainer may move the model between records
        if self._reducer is None or self._reducer.built_for != needed:
            self._reducer = Reducer([layer.width for layer in self._survey.layers], *needed)
        return Taps(self._caller, self._survey, examples, role, groups).read(self._reducer)

    def _predict(self, examples: Examples, labels: list[int]) -> Predictions:
        predictions = []
        for start in range(0, len(examples), self._batch_size):
            rows = range(start, min(start + self._batch_size, len(examples)))
            logits = logits_of(
                self._caller(self._caller.place(examples.batch(rows)), SOURCE, start), len(rows)
            )
            if logits is None:
                raise CoherenceError("The model returned no [example, class] scores. Pass the source score.")
            predictions.append(logits.argmax(1))
        return Predictions(torch.cat(predictions).cpu().numpy(), np.array(labels))

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if self._batch_size == 1:
                    raise CoherenceError("The device has no memory for even one example.") from error
                self._batch_size, self._reducer = self._batch_size // 2, None


def _patterns(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def _check_at_least(**options: tuple[int | None, int]) -> None:
    for name, (value, least) in options.items():
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise CoherenceError(f"{name} must be an integer of at least {least}, not {value!r}.")
