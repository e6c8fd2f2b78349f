"""Several runs on the same target examples: all that a rule sees when it chooses among them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neural_coherence._display.text import counted, first_of
from neural_coherence._errors import CoherenceError
from neural_coherence._results.domain import Domain
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.rule import Head
from neural_coherence._rules.runs.source_scale import SourceScale, common_scale
from neural_coherence._tasks import TASKS
from neural_coherence._tasks.classification import Classification
from neural_coherence._tasks.embedding import Embedding
from neural_coherence._tasks.masked_lm import MaskedLM
from neural_coherence._tasks.multi_label import MultiLabel
from neural_coherence._tasks.task import Task

AS_BACKBONES = 'To compare their features under a new head, pass --head new (head="new").'


@dataclass(frozen=True, eq=False)
class Comparison:
    """Shapes: R runs, whose N checkpoints stand in one row, run after run."""

    runs: Mapping[str, Trajectories]  # each with the one target
    head: Head
    source: SourceScale

    @classmethod
    def of(cls, runs: Mapping[str, Trajectories], head: Head) -> Self:
        """Raises `CoherenceError` unless the runs saw the same examples, and answer the same question."""
        _check_alike(runs, "were measured on different target examples", _size, "Measure all on the same.")
        if all(run.header.task == Embedding.name for run in runs.values()):
            head = "new"
        found = cls(runs, head, common_scale(runs))
        if head == "new":
            return found
        _check_alike(runs, "are for different tasks", _task, AS_BACKBONES)
        _check_alike(runs, "have different outputs", _outputs, AS_BACKBONES)
        if found.source.conflict and not found.task.labels_itself:
            raise CoherenceError(
                f"The runs' source scores cannot be compared: {found.source.conflict}. Name a metric that "
                "all of them logged with --metric or, for classifiers, pass labelled source examples, "
                "32 or more."
            )
        ordered = _with_classes_in_one_order(runs)
        if found.task.has_classes:
            _check_same_labels(ordered)
        return replace(found, runs=ordered)

    @property
    def task(self) -> Task:
        return TASKS[next(iter(self.runs.values())).header.task]

    @property
    def examples(self) -> Domain:
        """As the first run saw them."""
        return next(iter(self.runs.values())).target_domain

    @cached_property
    def owners(self) -> np.ndarray:
        """[N]: each checkpoint's run."""
        return np.repeat(np.arange(len(self.runs)), list(map(len, self.runs.values())))

    @cached_property
    def starts(self) -> np.ndarray:
        """[R]: where each run's checkpoints begin."""
        return self.owners.searchsorted(np.arange(len(self.runs)))

    @cached_property
    def source_bests(self) -> np.ndarray:
        """[R]: the checkpoint that source validation picks in each run."""
        return np.asarray(self.starts + [run.source_best for run in self.runs.values()])

    @property
    def source_best(self) -> int:
        """The one that it picks among them all."""
        return int(self.source_bests[self.source.prior[self.source_bests].argmax()])

    def at(self, checkpoint: int) -> tuple[str, int]:
        """The name of its run, and its index there."""
        owner = self.owners[checkpoint]
        return list(self.runs)[owner], int(checkpoint - self.starts[owner])

    def outputs(self) -> np.ndarray:
        """[N, n, ...], if they were kept."""
        kept = (run.target_domain.logits for run in self.runs.values())
        return np.concatenate([one for one in kept if one is not None])

    def subsets(self, choices: Sequence[Sequence[int]]) -> Iterator["Comparison"]:
        """For each choice of groups of examples. The diagnoses stay those of all the examples."""
        for domains in zip(*(run.target_domain.subsets(choices) for run in self.runs.values()), strict=True):
            yield replace(
                self, runs=dict(zip(self.runs, map(_with, self.runs.values(), domains), strict=True))
            )


def _with(run: Trajectories, target: Domain) -> Trajectories:
    return replace(run, target_domains={run.targets[0]: target})


def _check_alike(
    runs: Mapping[str, Trajectories], fault: str, describe: Callable[[Trajectories], str], advice: str
) -> None:
    names = {describe(run): name for name, run in reversed([*runs.items()])}
    if len(names) > 1:
        listed = first_of([f"{name}: {text}" for text, name in reversed(names.items())], 4)
        raise CoherenceError(f"The runs {fault} ({listed}). {advice}")


def _check_same_labels(runs: Mapping[str, Trajectories]) -> None:
    targets = (run.target_domain for run in runs.values())
    if len({tuple(one.labels) for one in targets if one.labels is not None and one.labels_are_outputs}) > 1:
        raise CoherenceError(
            "The runs' target labels differ. Measure all on the same examples in the same order, and name "
            "the classes if the runs number them differently."
        )


def _size(run: Trajectories) -> str:
    return counted(run.target_domain.count or 0, "example")


def _task(run: Trajectories) -> str:
    """One logit is kept as two, so a binary model compares with any classifier of two classes."""
    return Classification.name if TASKS[run.header.task].has_classes else run.header.task


def _outputs(run: Trajectories) -> str:
    logits = run.target_domain.logits
    if logits is not None and run.header.task == MaskedLM.name:  # their losses are of the masked tokens
        return f"{logits[0, :, 1].sum():.0f} masked tokens"
    return "none that were kept" if logits is None else f"{logits.shape[-1]} values"


def _with_classes_in_one_order(runs: Mapping[str, Trajectories]) -> dict[str, Trajectories]:
    """Trainers number classes in their own ways. Where no name says otherwise, the numbers are the same."""
    named = {
        name: [*map(str.casefold, run.header.classes)] for name, run in runs.items() if run.header.classes
    }
    ordered = dict(runs)
    if not named:
        return ordered
    first, wanted = next(iter(named.items()))
    for name, own in named.items():
        places, wanted_places = _places(own), _places(wanted)
        if all(wanted_places.get(one, place) == place for one, place in places.items()):
            continue
        if places.keys() != wanted_places.keys() or len(places) < len(own):
            raise CoherenceError(
                f"The runs have different classes ({first}: {first_of(wanted, 5)}; "
                f"{name}: {first_of(own, 5)}). {AS_BACKBONES}"
            )
        ordered[name] = _with(runs[name], _reordered(runs[name], np.array([*map(places.get, wanted)])))
    return ordered


def _places(classes: Sequence[str]) -> dict[str, int]:
    """Of the names that tell a class. ImageNet has two cranes."""
    counts = Counter(classes)
    return {name: index for index, name in enumerate(classes) if name and counts[name] == 1}


def _reordered(run: Trajectories, order: np.ndarray) -> Domain:
    target = run.target_domain
    labels = target.labels
    if labels is not None and target.labels_are_outputs:
        is_index = TASKS[run.header.task].name != MultiLabel.name
        labels = (
            np.where(labels < 0, labels, order.argsort()[labels.clip(0)]) if is_index else labels[..., order]
        )
    return replace(target, logits=None if target.logits is None else target.logits[..., order], labels=labels)
