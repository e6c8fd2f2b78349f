"""From a few target examples to a ranking of datasets."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast, overload

import torch

from neural_coherence._cluster.session import check_cluster_options
from neural_coherence._datasets.encoding import encode
from neural_coherence._datasets.examples import CandidateExamples, checked_candidates
from neural_coherence._datasets.runner import TrialRunner
from neural_coherence._datasets.trainers import Models, Train, Trained, Training
from neural_coherence._datasets.trials import TrialCache
from neural_coherence._display.text import one_line
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.sets import named_targets
from neural_coherence._rules.choice import Candidate
from neural_coherence._rules.datasets import DATASET_RULES, ENCODER_RULES
from neural_coherence._rules.datasets.encodings import EncoderEvidence
from neural_coherence._rules.datasets.evidence import Evidence
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.selection import DatasetSelection
from neural_coherence._rules.datasets.trials import TrialEvidence
from neural_coherence._rules.rule import Rule, rule_named
from neural_coherence._settings import AnyPath, ProbeSettings, RunSettings
from neural_coherence._urls import is_url

Named = Mapping[str, object]


@overload
def select_dataset(
    train: Train | Named | None = ..., candidates: Named = ..., *, targets: Named, **options: Any
) -> dict[str, DatasetSelection]: ...
@overload
def select_dataset(
    train: Train | Named | None = ..., candidates: Named = ..., *, target: object, **options: Any
) -> DatasetSelection: ...
def select_dataset(
    train: Train | Named | None = None,
    candidates: Named | None = None,
    *,
    method: str = "auto",
    **options: Any,
) -> DatasetSelection | dict[str, DatasetSelection]:
    """Say which candidate dataset to pre-train on, from a few unlabeled `target` examples.

    Given only the candidates, it trains nothing, and compares them under a pretrained encoder.

    Args:
        method: The rule: "auto" or "cosine"; with `train`, "auto", "nearest", "paper" or "pearson". The
            rest is as for `DatasetSearch`.

    Returns:
        The pick or, with `targets=`, a dict of picks by name.

    Raises:
        CoherenceError: The examples or the encoder cannot be used, or fewer than two trainings succeed.

    Example:
        >>> nc.select_dataset({"photos": "data/photos", "sketches": "data/sketches"}, target="few/").name
    """
    _rule_named(method, has_models=train is not None and candidates is not None)  # before any long work
    search = DatasetSearch(train, candidates, **options)
    picks = {name: search.select(method, target=name) for name in search.targets}
    return picks if options.get("targets") else picks[search.targets[0]]


def _to_stderr(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)


class DatasetSearch:
    """Measures the candidates once, for any number of targets and rules.

    Without `train` that is done here, under a pretrained encoder. With it, each mixture is trained when
    a rule first asks for it.

    Args:
        train: `train({"a": 0.25, "b": 0.75})` returns a model trained briefly on that mixture; a tenth of
            the full training is usual. Or a dict of models or checkpoint paths that are trained already,
            under names such as "a" and "a:0.25+b:0.75". It may be left out, and the candidates come first.
        candidates: Examples of each dataset by name, in any form that `measure` takes. The whole
            dataset will do, since only `max_source` examples are read.
        target: Examples of the data that the model will meet. They need no labels.
        targets: Instead of `target`, several of them by name. They share the trainings.
        encoder: Without `train`: a hub name, a model's folder, a checkpoint or a module. By default a
            small hub model for the images, text or audio that the examples are.
        store: A folder that keeps each training's measurements, so that a search resumes. It notices
            other examples or settings, but not another `train`.
        log: Gets the number of trainings before the first, then a line for each. None for silence.
        ray: Run the trainings side by side on a Ray cluster. Then `device` says whether each gets a GPU.
        model: For checkpoints, as for `measure`; so are `device` and `trust_pickle`.
        **options: The fields of `ProbeSettings`, such as `include` and `preprocess`.

    Raises:
        CoherenceError: The examples or the options cannot be used. Nothing has been trained by then.

    Example:
        >>> search = nc.DatasetSearch(train, candidates, targets={"night": night, "rain": rain})
        >>> search.select("paper", target="rain").name
    """

    def __init__(
        self,
        train: Train | Named | None = None,
        candidates: Named | None = None,
        *,
        target: object = None,
        targets: Named | None = None,
        encoder: torch.nn.Module | AnyPath | None = None,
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
        if candidates is None:
            train, candidates = None, cast(Named, train)
        targets = named_targets(target, targets)
        self.targets, self._names = tuple(targets), list(checked_candidates(candidates))
        self._log, self._announced = log or (lambda line: None), set[str]()
        self._has_models, self._trains = train is not None, callable(train)
        if train is None:
            if store is not None or ray:
                raise CoherenceError("store and ray are for trainings, and there is no training function.")
            self._encodings = encode(encoder, candidates, targets, model, reading, probing, self._log)
            return
        if encoder is not None:
            raise CoherenceError("An encoder takes the place of the trainings. Pass only one of the two.")
        if is_url(store):
            raise CoherenceError("store must be a local folder, not a URL.")
        if ray:
            check_cluster_options(ray, device)
        examples = CandidateExamples(candidates, targets, max_source, probing.text_column)
        trainer = _trainer(train, self._names, model, reading, has_store=store is not None)
        self._profiles = examples.profiles
        folder = None if store is None else Path(store).expanduser()
        self._trials = TrialCache(TrialRunner(trainer, examples, probing), folder, self._log, reading)

    def trainings(self, method: str = "auto") -> int:
        """How many trainings this rule takes for all the targets, at most, counting stored ones."""
        mixtures = _rule_named(method, self._has_models).mixtures(len(self._names), len(self.targets))
        return (len(self._names) + mixtures) * self._trains

    def select(
        self,
        method: str = "auto",
        *,
        target: str | None = None,
        examples: Sequence[int] | None = None,
        among: Collection[str] | None = None,
    ) -> DatasetSelection:
        """Rank the candidates, or those `among` them, for one target or for some of its `examples`."""
        rule = _rule_named(method, self._has_models)
        if target not in self.targets and (target is not None or len(self.targets) > 1):
            raise CoherenceError(f"target must be one of {', '.join(self.targets)}, not {target!r}.")
        names = self._names if among is None else sorted(set(among))
        if len(names) < 2 or not set(names) <= set(self._names):
            raise CoherenceError(f"among must name 2 or more of {', '.join(self._names)}, not {among!r}.")
        if method not in self._announced and (count := self.trainings(method)):
            bound = "at most " if len(self.targets) > 1 and count > self.trainings() else ""
            self._log(f"The rule {method} takes {bound}{count} trainings.")
        self._announced.add(method)
        with self._evidence(names, target or self.targets[0], examples) as evidence:
            verdict = rule.judge(evidence, "new")
        return DatasetSelection(method, list(map(Candidate, evidence.names)), verdict, evidence, rule)

    @contextmanager
    def _evidence(self, names: list[str], target: str, groups: Sequence[int] | None) -> Iterator[Evidence]:
        if not self._has_models:
            yield EncoderEvidence(self._encodings, names=names, target=target, groups=groups)
            return
        try:
            yield TrialEvidence(
                self._trials, self._profiles, names=self._usable(names), target=target, groups=groups
            )
        finally:
            self._trials.release()

    def _usable(self, names: list[str]) -> list[str]:
        """The candidates whose own trainings succeed."""
        names = list(map(str, self._trials.attempt(list(map(Mixture.pure, names)))))
        if len(names) < 2:
            reasons = "".join(f"\n  left out {one}: {why}" for one, why in self._trials.failed.items())
            raise CoherenceError(f"Too few usable candidates: {len(names)}, and a choice needs 2.{reasons}")
        return names


def _rule_named(method: str, has_models: bool) -> Rule[Any]:
    rules: Mapping[str, Rule[Any]] = DATASET_RULES if has_models else ENCODER_RULES
    if method not in rules and method in (*DATASET_RULES, *ENCODER_RULES):
        needs = "takes no" if has_models else "needs a"
        raise CoherenceError(
            f"The method {method} {needs} training function. Choose from: {', '.join(rules)}."
        )
    return rule_named(method, rules)


def _trainer(
    train: Train | Named, names: Sequence[str], spec: str | None, settings: RunSettings, has_store: bool
) -> Training | Trained:
    if not isinstance(train, Mapping):
        if spec is not None or (settings.device is not None and not settings.ray):
            raise CoherenceError("model and device are for checkpoints. A training function sets its own.")
        return Training(train)
    if has_store:
        raise CoherenceError("Trained models are measured anew each time, so they take no store.")
    if settings.ray:
        raise CoherenceError("Ray runs trainings, and these models are trained already. Leave it out.")
    return Trained(cast(Models, train), names, spec, settings)
