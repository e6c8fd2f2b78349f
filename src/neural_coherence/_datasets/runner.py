"""From a mixture to its model's measurements: the work of a search, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from neural_coherence._datasets.examples import CandidateExamples
from neural_coherence._datasets.trainers import Trained, Training
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._models.weights import check_finite
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import SOURCE, target_key
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.trials import Trial
from neural_coherence._settings import ProbeSettings

ROUNDING = 1e-6  # of float32, as a share of a layer's energy


@dataclass(frozen=True)
class TrialRunner:
    trainer: Training | Trained
    examples: CandidateExamples
    settings: ProbeSettings

    def run(self, mixture: Mixture) -> Trial | str:
        """The trial, or why there is none."""
        try:
            return self._measure(mixture)
        except CheckpointError as error:
            return str(error)

    def _measure(self, mixture: Mixture) -> Trial:
        built = self.trainer.supply(mixture)
        check_finite(built.model.state_dict())
        candidates: dict[str, Domain] = {}
        targets: dict[str, Domain] = {}
        notes: list[Note] = []
        settings = replace(self.settings, diagnose=False)
        # An unmixed model ends every line, so it is measured on all candidates.
        for name in mixture.weights if len(mixture.weights) > 1 else self.examples.candidates:
            # The targets are measured once, but a measurement needs one to compare the candidate with.
            given = dict(list(self.examples.targets.items())[: 1 if targets else None])
            try:
                measurement = Measurement(built, self.examples.candidates[name], given, settings)
                arrays = {key: array[None] for key, array in measurement.read(with_accuracy=False).items()}
            except CoherenceError as error:
                raise type(error)(f"{error} (the source is candidate {name!r})") from error
            header = measurement.header()
            candidates[name] = Domain.of(arrays, SOURCE, header.source)
            for target, examples in header.targets.items():
                domain = Domain.of(arrays, target_key(target), examples)
                targets.setdefault(target, replace(domain, logits=None, features=None, kept=None))
            notes += (note for note in header.notes if note.kind != Kind.SOURCE_SAMPLE)
        # A training that diverged without a NaN usually leaves dead or saturated units.
        _, m2, m3, _ = np.transpose([candidates[name].moments[0, -1] for name in mixture.weights])
        if (m3 - m2 <= ROUNDING * m3).all():
            raise CheckpointError("its model gives every example the same output")
        layers = _with_shapes(header.layers, built.model)
        return Trial(layers, tuple(dict.fromkeys(notes)), targets, candidates)


def _with_shapes(layers: Sequence[str], model: nn.Module) -> tuple[str, ...]:
    """The layers with their weights' shapes, but for the last one: datasets differ in their classes."""
    modules = dict(model.named_modules())
    weights = {layer: next(modules.get(layer, nn.Identity()).parameters(), None) for layer in layers}
    shapes = [(layer, f" {list(weight.shape)}") for layer, weight in weights.items() if weight is not None]
    return tuple(layer + dict(shapes[:-1]).get(layer, "") for layer in layers)
