"""From a way to train and a few target examples to a ranking of datasets."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import torch

from neural_coherence._cluster.session import check_cluster_options
from neural_coherence._datasets.examples import CandidateExamples
from neural_coherence._datasets.runner import TrialRunner
from neural_coherence._datasets.trainers import Models, Train, Trained, Training
from neural_coherence._datasets.trials import TrialCache
from neural_coherence._display.text import one_line
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.sets import named_targets
from neural_coherence._rules.choice import Candidate
from neural_coherence._rules.datasets import DATASET_RULES
from neural_coherence._rules.datasets.evidence import DatasetEvidence
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.selection import DatasetSelection
from neural_coherence._rules.rule import rule_named
from neural_coherence._settings import AnyPath, ProbeSettings, RunSettings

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

    Args:
        method: The rule: "auto", "nearest", "paper" or "pearson". The rest is as for `DatasetSearch`.

    Returns:
        The pick or, with `targets=`, a dict of picks by name.

    Raises:
        CoherenceError: The examples cannot be used, or fewer than two trainings succeed.

    Example:
        >>> nc.select_dataset(train, {"photos": photos, "sketches": sketches}, target=five_images).name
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
        ray: Run the trainings side by side on a Ray cluster. Then `device` says whether each gets a GPU.
        model: For checkpoint paths, as for `measure`; so are `device` and `trust_pickle`.
        **options: The fields of `ProbeSettings`, such as `include` and `preprocess`.

    Raises:
        CoherenceError: The examples or the options cannot be used. Nothing has been trained by then.

    Example:
        >>> search = nc.DatasetSearch(train, candidates, targets={"night": night, "rain": rain})
        >>> search.select("paper", target="rain").name
    """

    def __init__(
        self,
        train: Train | Models,
        candidates: Named,
        *,
        target: object = None,
        targets: Named | None = None,
        store: AnyPath | None = None,
        log: Callable[[str], None] | None = _to_stderr,
        ray: bool | str = False,
        model: str | None = None,
        device: str | torch.device | None = None,
        trust_pickle: bool = False,
        max_source: int = 64,
        **options: Any,
    ) -> None:
        probing = ProbeSettings.of(options | {"max_source": max_source})
        device = None if device is None else str(device)
        reading = RunSettings(ray=ray, device=device, trust_pickle=trust_pickle)
        if ray:
            check_cluster_options(ray, device)
        targets = named_targets(target, targets)
        examples = CandidateExamples(candidates, targets, max_source, probing.text_column)
        trainer: Training | Trained
        if isinstance(train, Mapping):
            if store is not None:
                raise CoherenceError("Trained models are measured anew each time, so they take no store.")
            if ray:
                raise CoherenceError(
                    "Ray runs trainings, and these models are trained already. Leave it out."
                )
            trainer = Trained(train, examples.candidates, model, reading)
        elif model is not None or (device is not None and not ray):
            raise CoherenceError("model and device are for checkpoints. A training function sets its own.")
        else:
            trainer = Training(train)
        self.targets = tuple(examples.targets)
        self._names, self._trains = list(examples.candidates), isinstance(trainer, Training)
        self._log, self._announced = log or (lambda line: None), set[str]()
        folder = None if store is None else Path(store).expanduser()
        self._trials = TrialCache(TrialRunner(trainer, examples, probing), folder, self._log, reading)

    def trainings(self, method: str = "auto") -> int:
        """How many trainings this rule takes for all the targets, at most, counting stored ones."""
        mixtures = rule_named(method, DATASET_RULES).mixtures(len(self._names), len(self.targets))
        return (len(self._names) + mixtures) * self._trains

    def select(
        self, method: str = "auto", *, target: str | None = None, examples: Sequence[int] | None = None
    ) -> DatasetSelection:
        """Rank the candidates for one target. `examples` are some of its, as for `Trajectories.subset`."""
        rule = rule_named(method, DATASET_RULES)
        if target not in self.targets and (target is not None or len(self.targets) > 1):
            raise CoherenceError(f"target must be one of {', '.join(self.targets)}, not {target!r}.")
        if method not in self._announced and (count := self.trainings(method)):
            bound = "at most " if len(self.targets) > 1 and count > self.trainings() else ""
            self._log(f"The rule {method} takes {bound}{count} trainings.")
        self._announced.add(method)
        try:
            evidence = DatasetEvidence(self._trials, self._usable(), target or self.targets[0], examples)
            verdict = rule.judge(evidence, "new")
            return DatasetSelection(method, list(map(Candidate, evidence.names)), verdict, evidence)
        finally:
            self._trials.release()

    def _usable(self) -> list[str]:
        """The candidates whose own trainings succeed."""
        names = list(map(str, self._trials.attempt(list(map(Mixture.pure, self._names)))))
        if len(names) < 2:
            reasons = "".join(f"\n  left out {one}: {why}" for one, why in self._trials.failed.items())
            raise CoherenceError(f"Too few usable candidates: {len(names)}, and a choice needs 2.{reasons}")
        return names
