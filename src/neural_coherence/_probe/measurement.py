"""What is read at every checkpoint: the same collectors, on the same source and target examples."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from neural_coherence._examples.frozen import Examples
from neural_coherence._examples.labels import class_names
from neural_coherence._examples.listing import spread
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._examples.sets import ExampleSets, role_of
from neural_coherence._models.batching import MAX_BATCH, uses_batch_statistics
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import unwrapped
from neural_coherence._probe.collectors import Collector
from neural_coherence._probe.moments import Moments
from neural_coherence._probe.probe import Probe
from neural_coherence._probe.readout import Readout
from neural_coherence._probe.reducer import Reducer
from neural_coherence._probe.setup_check import CHECKED_COUNTS, Predictions, check_setup, check_units
from neural_coherence._results.entries import Arrays, Header
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.stamps import digest
from neural_coherence._results.store import VERSION
from neural_coherence._results.trajectories import SOURCE, Trajectories, target_key
from neural_coherence._rules.rule import Head, Rule
from neural_coherence._settings import Precision, ProbeSettings

KEPT_EXAMPLES = 512  # of a larger target, a sample of this many has its outputs and features kept
COMPARED_SOURCE, FEWEST_COMPARED = 256, 32  # source examples against which a target is tested for a shift


class Measurement:
    """Reads a model at whatever weights it holds. The examples are decoded once, here.

    Args:
        metric: The name of the run's source score, which is a clue to the task.
    """

    def __init__(
        self,
        built: BuiltModel,
        source: object,
        targets: Mapping[str, object],
        settings: ProbeSettings,
        metric: str | None = None,
    ) -> None:
        settings = replace(
            settings,
            preprocess=settings.preprocess or built.preprocess,
            forward=settings.forward or built.forward,
        )
        self.model, self._description, self._groups = (
            unwrapped(built.model),
            built.description,
            settings.groups,
        )
        preprocessing = Preprocessing.of(self.model, built.config_places, settings)
        self.sets = ExampleSets(source, targets, preprocessing, settings.max_source)
        self.source, self.targets = self.sets.source, self.sets.targets
        self.probe = Probe(self.model, self.source, settings)
        if uses_batch_statistics(self.model):
            # Then the batch is part of the result, so source and target get batches of one size.
            size = max(2, min(MAX_BATCH, len(self.source), *map(len, self.targets.values())))
            self.probe.fixed_batch_size, self.probe.halves_batches = size, False
            self.source = self.source.sample(len(self.source) // size * size)
        self._given_task, self._config_places = settings.task, built.config_places
        self.settle_task(metric)
        self.tune(settings.precision or "float32")
        self.kept = {name: np.array(spread(len(one), KEPT_EXAMPLES)) for name, one in self.targets.items()}
        self._reducer = Reducer([layer.width for layer in self.probe.layer_map.layers])
        self._reads_source, self._diagnoses = True, settings.diagnose

    @property
    def layers(self) -> tuple[str, ...]:
        """The measured layers, in execution order."""
        return tuple(layer.name for layer in self.probe.layer_map.layers)

    @property
    def has_labelled_source(self) -> bool:
        """With the model's classes, so that its set-up can be checked."""
        return self.task.has_classes and self.readout.labels(self.source) is not None

    @cached_property
    def compared_source(self) -> Examples:
        """Enough to tell a shift from chance. In random order, since that test splits them in two."""
        source = self.sets.read_source(COMPARED_SOURCE).distinct(SOURCE)
        return source.at(np.random.default_rng(0).permutation(len(source)).tolist())

    @property
    def can_compare(self) -> bool:
        return self.source.total >= FEWEST_COMPARED and len(self.compared_source) >= FEWEST_COMPARED

    def settle_task(self, metric: str | None) -> None:
        """Again, for a training, once it has shown the name of its source score."""
        self.readout = Readout(self.probe, self.sets, self._given_task, metric, self._config_places)
        self.task = self.readout.task

    def tune(self, precision: Precision) -> Precision:
        return self.probe.tune([self.source, *self.targets.values()], precision)

    def narrow_to(self, rule: Rule[Trajectories], head: Head) -> None:
        """Stop measuring the source's moments, most of the work, if this rule will not read them."""
        self._reads_source = rule.reads_source_moments(
            head, self.readout.keeps_outputs or bool(self.task.why_source_decides(False))
        )

    def portable(self, with_accuracy: bool) -> "Measurement":
        """A copy for another process: with all that `read` needs, and without the user's datasets."""
        twin = copy.copy(self)
        twin._scored = self._scored if with_accuracy else None
        del twin.sets
        vars(twin).pop("compared_source", None)
        return twin

    def read(self, with_accuracy: bool) -> Arrays:
        """One checkpoint's numbers, and `with_accuracy` the task's own source score."""
        probe, layer_map = self.probe, self.probe.layer_map
        moments = partial(Moments, layer_map.layers, self._reducer, probe.caller)
        found = {SOURCE: {"moments": np.empty((0, 4))}}
        with probe.caller.evaluating():
            if self._reads_source:
                found[SOURCE] = probe.run(self.source, SOURCE, moments(groups=0))
            for name, examples in self.targets.items():
                collectors: list[Collector] = [moments(groups=self._groups)]
                collectors += self.readout.outputs(examples, role_of(name), self.kept[name])
                collectors += self.readout.features(self.kept[name])
                found[target_key(name)] = probe.run(examples, role_of(name), *collectors)
        if (
            probe.caller.device.type != "cpu"
        ):  # a training needs that memory, and there it is cheap to get again
            self._reducer = Reducer(self._reducer.widths.tolist())
        arrays = {f"{key}/{name}": array for key, some in found.items() for name, array in some.items()}
        if with_accuracy and self._scored and (score := self.score(self._scored)) is not None:
            arrays[str(self.task.metric)] = np.array(score)
        return arrays

    def source_predictions(self) -> Iterator[Predictions]:
        """On ever more labelled source examples, which are read only when they are asked for."""
        for count in CHECKED_COUNTS:
            examples = self.sets.read_source(count)
            yield from filter(None, [self.predict(examples)])
            if examples.total <= count:
                return

    def check_setup(self, logged: float | None, where: str) -> None:
        """Raise `SetupError` unless the weights that the model holds suit the labelled source examples."""
        if self.task.has_classes:
            check_setup(self.source_predictions(), logged, where)
        elif (
            labels := self.readout.labels(examples := self.sets.read_source(CHECKED_COUNTS[1]))
        ) is not None:
            check_units(self.readout.predict(examples, SOURCE), labels, where)

    def needs_check(self, with_accuracy: bool) -> bool:
        """A regressor's labels can mislead only where they give a score."""
        if self.task.name != "regression" or self.readout.labels(self.source) is None:
            return self.has_labelled_source
        return with_accuracy or any(self.readout.labels(one) is not None for one in self.targets.values())

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was assumed of the model and the examples."""
        notes = [Note(Kind.MODEL, self._description)] * bool(self._description)
        notes += [note for one in self._roles.values() for note in one.notes]
        notes += [note for role, one in self._roles.items() for note in self.readout.label_notes(one, role)]
        rounded = Note(Kind.PRECISION, "Measured in bfloat16. Set precision to float32 to turn that off.")
        return tuple(dict.fromkeys(notes + [rounded] * self.probe.caller.autocast))

    def header(self) -> Header:
        """What is common to every reading."""
        roles, notes, caller = self._roles, list(self.notes), self.probe.caller
        if self._reads_source and self.source.total > len(self.source):
            sample = f"Source moments: {len(self.source)} of its {self.source.total:,} examples."
            notes.append(Note(Kind.SOURCE_SAMPLE, sample))
        if self._diagnoses and not self.can_compare:
            notes.append(Note(Kind.NOT_DIAGNOSED, too_few_to_compare(len(self.compared_source))))
        source, *targets = map(self.readout.info, roles.values())
        names = class_names(self.model, self.readout.indices) if self.readout.keeps_outputs else {}
        width = self.readout.classes or max(names, default=-1) + 1
        return Header(
            layers=self.layers,
            source=source,
            targets=dict(zip(self.targets, targets, strict=True)),
            precision=str(torch.bfloat16 if caller.autocast else caller.dtype).split(".")[1],
            notes=tuple(notes),
            task=self.task.name,
            task_origin=self.readout.origin,
            classes=tuple(names.get(index, "") for index in range(width)) if names else (),
        )

    def fingerprint(self, with_accuracy: bool) -> str:
        """Changes with the examples, the settings and the architecture. It cannot see the model's code."""
        scored = self._scored if with_accuracy else None
        return digest(
            VERSION,
            repr(self.model),
            sorted({str(parameter.dtype) for parameter in self.model.parameters()}),
            (self.task.name, self.layers, self._groups, self._reads_source and self.source.digest),
            (self.probe.caller.channels_last, self.probe.caller.autocast),
            {name: (one.digest, one.annotations_digest) for name, one in self.targets.items()},
            self._diagnoses and self.can_compare and self.compared_source.digest,
            scored and (scored.digest, scored.annotations_digest, self.readout.indices),
        )

    @property
    def _roles(self) -> dict[str, Examples]:
        return {SOURCE: self.source} | {role_of(name): one for name, one in self.targets.items()}

    @cached_property
    def _scored(self) -> Examples | None:
        """The source examples behind a score. Read only when that is missing, since they are many."""
        if self.task.labels_itself:  # each text has many labels, and takes long
            return self.sets.read_source(COMPARED_SOURCE)
        return None if self.readout.labels(self.source) is None else self.sets.read_source()

    def score(self, examples: Examples, role: str = SOURCE) -> float | None:
        """In the task's own metric. None unless the labels are the task's, or it needs none."""
        labels = np.empty(0) if self.task.labels_itself else self.readout.labels(examples)
        return None if labels is None else self.task.score(self.readout.predict(examples, role), labels)

    def predict(self, examples: Examples) -> Predictions | None:
        """None unless their labels are the model's classes."""
        labels = self.readout.labels(examples) if self.task.has_classes else None
        return None if labels is None else Predictions(self.readout.predict(examples, SOURCE), labels)


def too_few_to_compare(count: int) -> str:
    return (
        f"Telling a shift from chance takes {FEWEST_COMPARED} source examples, and there are {count}. "
        f"Pass {COMPARED_SOURCE} or more if you can."
    )
