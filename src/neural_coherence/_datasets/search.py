"""From a way to train and a few target examples to a ranking of datasets."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, overload

import torch

from neural_coherence._cluster import check_cluster_options
from neural_coherence._datasets.evidence import TargetEvidence
from neural_coherence._datasets.examples import ExampleSets
from neural_coherence._datasets.job import Job
from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._datasets.rules import RULES, Rule
from neural_coherence._datasets.selection import DatasetSelection
from neural_coherence._datasets.trainers import Models, Train, Trained, Training
from neural_coherence._datasets.trials import Trials
from neural_coherence._display.text import one_line
from neural_coherence._errors import CoherenceError
from neural_coherence._measure.meter import Meter
from neural_coherence._readers.examples import Preprocessing

Named = Mapping[str, object]


@overload
def select_dataset(
    train: Train | Models, candidates: Named, *, targets: Named, method: str = ..., **options: Any
) -> dict[str, DatasetSelection]: ...
@overload
def select_dataset(
    train: Train | Models, candidates: Named, *, target: object, method: str = ..., **options: Any
) -> DatasetSelection: ...
def select_dataset(
    train: Train | Models, candidates: Named, *, method: str = "auto", **options: Any
) -> DatasetSelection | dict[str, DatasetSelection]:
    """Say which candidate dataset to pre-train on, from a few unlabeled `target` examples.

    With `targets=`, the result is a dict of picks by name. See `DatasetSearch` for the arguments.
    """
    search = DatasetSearch(train, candidates, **options)
    picks = {name: search.select(method, target=name) for name in search.targets}
    return picks if options.get("targets") else picks[search.targets[0]]


def _to_stderr(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)


class DatasetSearch:
    """Trains each mixture once, when a rule first asks for it, for any number of targets and rules.

    Args:
        train: `train({"a": 0.25, "b": 0.75})` returns a model trained briefly on that mixture; a tenth of
            the full training is usual. Or a dict of models or checkpoint paths that are trained already,
            under names such as "a" and "a:0.25+b:0.75".
        candidates: Examples of each dataset by name, in any form that `measure` takes. The whole
            dataset will do, since only `max_source` examples are read.
        target: Examples of the data that the model will meet. They need no labels.
        targets: Instead of `target`, several of them by name. They share the trainings.
        store: A folder that keeps each training's measurements, so that a search resumes. It notices
            other examples or settings, but not another `train`.
        log: Gets the number of trainings before the first, then a line for each. None for silence.
        ray: Run the trainings side by side on a Ray cluster, as for `measure`. Then `device` says whether
            each gets a GPU.
        model: For checkpoint paths, as for `measure`; so are `device` and `trust_pickle`.
        **options: Those of `measure` that concern the forward pass, such as `include` and `preprocess`.
    """

    def __init__(
        self,
        train: Train | Models,
        candidates: Named,
        *,
        target: object = None,
        targets: Named | None = None,
        store: str | PathLike[str] | None = None,
        log: Callable[[str], None] | None = _to_stderr,
        ray: bool | str = False,
        model: str | None = None,
        device: str | torch.device | None = None,
        trust_pickle: bool = False,
        max_source: int = 64,
        **options: Any,
    ) -> None:
        _check_options(options, max_source)
        if ray:
            check_cluster_options(ray, device)
        examples = ExampleSets(candidates, target, targets, max_source, options.get("text_column"))
        trainer: Training | Trained
        if isinstance(train, Mapping):
            if store is not None:
                raise CoherenceError("Trained models are measured anew each time, so they take no store.")
            if ray:
                raise CoherenceError(
                    "Ray runs trainings, and these models are trained already. Leave it out."
                )
            trainer = Trained(train, examples.candidates, model, device, trust_pickle)
        elif model is not None or (device is not None and not ray):
            raise CoherenceError("model and device are for checkpoints. A training function sets its own.")
        else:
            trainer = Training(train)
        self.targets = tuple(examples.targets)
        self._log, self._announced = log or (lambda line: None), set[str]()
        folder = None if store is None else Path(store).expanduser()
        job = Job(trainer, examples, options | {"max_source": max_source})
        self._trials = Trials(job, folder, self._log, ray, device)

    def trainings(self, method: str = "auto") -> int:
        """How many trainings this rule takes for all the targets, at most, counting stored ones."""
        rule, count = _rule(method), len(self._trials.examples.candidates)
        return (
            0
            if isinstance(self._trials.trainer, Trained)
            else count + rule.mixtures(count, len(self.targets))
        )

    def select(
        self, method: str = "auto", *, target: str | None = None, examples: Sequence[int] | None = None
    ) -> DatasetSelection:
        """Rank the candidates for one target. `examples` are some of its, as for `Trajectories.subset`."""
        rule = _rule(method)
        if target not in self.targets and (target is not None or len(self.targets) > 1):
            raise CoherenceError(f"target must be one of {', '.join(self.targets)}, not {target!r}.")
        self._announce(method)
        try:
            evidence = TargetEvidence(self._trials, self._usable(), target or self.targets[0], examples)
            ranking, pairs = rule.rank(evidence)
        finally:
            self._trials.release()
        return DatasetSelection(method, tuple(ranking), pairs, evidence)

    def _usable(self) -> list[str]:
        """The candidates whose own trainings succeed."""
        trials = self._trials
        names = list(map(str, trials.attempt([Mixture.pure(name) for name in trials.examples.candidates])))
        if len(names) < 2:
            reasons = "".join(f"\n  left out {mixture}: {why}" for mixture, why in trials.failed.items())
            raise CoherenceError(f"Too few usable candidates: {len(names)}, and a choice needs 2.{reasons}")
        return names

    def _announce(self, method: str) -> None:
        if method not in self._announced and (count := self.trainings(method)):
            bound = "at most " if len(self.targets) > 1 and count > self.trainings() else ""
            self._log(f"The rule {method} takes {bound}{count} trainings.")
        self._announced.add(method)


def _rule(method: str) -> Rule:
    if method not in RULES:
        raise CoherenceError(f"There is no method {method!r}. Choose from: {', '.join(RULES)}.")
    return RULES[method]


def _check_options(options: Mapping[str, Any], max_source: int) -> None:
    """`Meter` would say so too, but only after the first training."""
    known = {name for one in (Meter, Preprocessing) for name in inspect.getfullargspec(one).kwonlyargs}
    if unknown := sorted(options.keys() - (known - {"source"})):
        raise CoherenceError(f"There is no option {unknown[0]!r}. See the docstring of DatasetSearch.")
    if not (isinstance(max_source, int) and max_source >= 2):
        raise CoherenceError(f"max_source must be an integer of at least 2, not {max_source!r}.")
