"""From a target's reading to a verdict, and the accuracy to expect."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neural_coherence._examples import Examples
from neural_coherence._examples.labels import class_names
from neural_coherence._examples.sets import role_of
from neural_coherence._models.batching import ACCELERATOR_VALUES
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._probe.measurement import COMPARED_SOURCE, Measurement
from neural_coherence._results.diagnosis import Diagnosis, Shift
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import TARGET
from neural_coherence._settings import ProbeSettings
from neural_coherence._shift.reference import Observation, Reference

TARGET_EXAMPLES = 64  # more gain nothing
SURELY_UNSHIFTED = 0.6  # above this evidence, another mix of predictions may be a shift that was just missed


def measurement_of(model: Any, source: object, target: object, options: Mapping[str, Any]) -> Measurement:
    """Of a model in memory. Naming its own precision lets the probe choose the faster memory layout."""
    settings = ProbeSettings.of({"precision": "float32", **options})
    return Measurement(BuiltModel(model), source, {TARGET: target}, settings)


def diagnose_measured(measurement: Measurement) -> dict[str, Diagnosis]:
    """Of the weights that the model holds now, by the targets' names."""
    with measurement.probe.caller.evaluating():
        reference = Reference(measurement)
        return {
            name: diagnosis_of(reference, read_target(reference, examples, role_of(name)))
            for name, examples in measurement.targets.items()
        }


def read_target(reference: Reference, examples: Examples, role: str = TARGET) -> Observation:
    """No more of them than fit into one batch, which aligning needs."""
    fitting = max(8, ACCELERATOR_VALUES // reference.probe.layer_map.largest)
    return reference.read(examples.sample(min(TARGET_EXAMPLES, fitting)), role)


def diagnosis_of(reference: Reference, target: Observation) -> Diagnosis:
    evidence, notes = reference.evidence(target), tuple(_limits(reference, target))
    shifted, distances = evidence > 1, reference.distances(target.moments)
    kind: Shift = "inputs" if shifted else "none"
    found = Diagnosis(
        kind,
        evidence,
        len(target.examples),
        distances,
        notes=notes,
        task=reference.measurement.readout.described,
    )
    if reference.estimator is None or target.logits is None or target.features is None:
        return found
    estimate = reference.estimator.estimate(target.logits, target.features, shifted)
    if estimate.is_foreign:
        kind = "foreign"
    elif evidence < SURELY_UNSHIFTED and reference.estimator.mix_differs(target.logits):
        kind = "class_mix"
    found = replace(found, kind=kind, predicted=named(reference, target.logits))
    if reference.accuracy is None:
        return found
    return replace(
        found, source_score=reference.accuracy, score=estimate.accuracy, interval=estimate.interval
    )


def _limits(reference: Reference, target: Observation) -> Iterator[Note]:
    if (count := len(reference.source.examples)) < COMPARED_SOURCE // 2:
        advice = f"the test misses many shifts. Pass {COMPARED_SOURCE} or more."
        yield Note(Kind.WEAK, f"With only {count} source examples, {advice}")
    if (loss := reference.score(target)) is not None:
        yield Note(
            Kind.SCORE,
            f"The diagnosed weights have a loss of {loss:.4g} a token on the target texts, "
            f"and of {reference.source_score:.4g} on the source's.",
        )
    elif reference.estimator is None:
        yield Note(
            Kind.NO_SCORE,
            "There is no estimate, which is made only from a single-label classifier's class scores.",
        )
    elif reference.accuracy is None:
        yield Note(
            Kind.NO_SCORE, "An estimate needs source examples that are labelled with the model's classes."
        )


def named(reference: Reference, logits: np.ndarray | None) -> tuple[str, ...]:
    """The predicted classes."""
    names = class_names(reference.probe.model, reference.measurement.readout.indices)
    return () if logits is None else tuple(names.get(one, str(one)) for one in logits.argmax(1).tolist())
