"""From a mixture to its model's measurements: the work of a search, wherever it runs."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from neural_coherence._datasets.examples import ExampleSets
from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._datasets.trainers import Trained, Training
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.fingerprint import check_finite
from neural_coherence._measure.meter import Meter
from neural_coherence._store import Entry
from neural_coherence._trajectories import Trajectories, target_key

ROUNDING = 1e-6  # of float32, as a share of a layer's energy

Outcome = Trajectories | str  # a trial, or why there is none


@dataclass(frozen=True)
class Job:
    """A trial is a run of one checkpoint, with the candidates among its targets."""

    trainer: Training | Trained
    examples: ExampleSets
    options: Mapping[str, Any]

    def outcomes(self, mixtures: Iterable[Mixture]) -> Generator[Outcome, None, None]:
        """One for each, in order. Nothing is trained before its outcome is asked for."""
        for mixture in mixtures:
            try:
                yield self._measure(mixture)
            except CheckpointError as error:
                yield str(error)

    def measured_on(self, mixture: Mixture) -> list[str]:
        """The candidates that this model is measured on. An unmixed one ends every line, so it needs all."""
        return list(mixture.weights if len(mixture.weights) > 1 else self.examples.candidates)

    def _measure(self, mixture: Mixture) -> Trajectories:
        model, own = self.trainer.supply(mixture)
        check_finite(model.state_dict())
        options = own | {key: value for key, value in self.options.items() if value is not None}
        runs, targets = {}, self.examples.targets
        for name in self.measured_on(mixture):
            try:
                meter = Meter(model, source=self.examples.candidates[name], targets=targets, **options)
                arrays = meter.read(with_accuracy=False)
            except CoherenceError as error:
                raise type(error)(f"{error} (the source is candidate {name!r})") from error
            runs[name] = Trajectories.from_entries(meter.header(), [Entry(0, None, None, arrays)])
            targets = dict(list(targets.items())[:1])  # all are measured now, but a `Meter` needs one
        if all(_is_constant(runs[name]) for name in mixture.weights):
            raise CheckpointError("its model gives every example the same output")
        first = next(iter(runs.values()))
        domains = {target_key(name): one for name, one in first.target_domains.items()}
        domains |= {candidate_key(name): run.source_domain for name, run in runs.items()}
        domains = {key: replace(one, logits=None, features=None) for key, one in domains.items()}
        notes = dict.fromkeys(note for run in runs.values() for note in run.header.notes)
        shared = tuple(note for note in notes if not note.startswith("Source moments"))  # one a candidate
        header = replace(first.header, layers=_with_shapes(first.layers, model), notes=shared)
        return replace(first, target_domains=domains, header=header)


def candidate_key(name: str) -> str:
    return f"candidate:{name}"


def _is_constant(run: Trajectories) -> bool:
    """What a training that diverged without a NaN usually leaves: dead or saturated units."""
    _, m2, m3, _ = run.source_domain.moments[0, -1]
    return bool(m3 - m2 <= ROUNDING * m3)


def _with_shapes(layers: Sequence[str], model: nn.Module) -> tuple[str, ...]:
    """The layers with their weights' shapes, but for the last one: datasets differ in their classes."""
    modules = dict(model.named_modules())
    weights = {layer: next(modules.get(layer, nn.Identity()).parameters(), None) for layer in layers}
    shapes = [(layer, f" {list(weight.shape)}") for layer, weight in weights.items() if weight is not None]
    return tuple(layer + dict(shapes[:-1]).get(layer, "") for layer in layers)
