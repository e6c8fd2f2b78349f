"""The library's own steps, taken apart so that the source is read once for all of a model's draws."""

import numpy as np
from torch import nn

from neural_coherence._examples import Examples, Preprocessing, read_examples
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.trajectories import TARGET
from neural_coherence._settings import ProbeSettings
from neural_coherence._shift.reference import Observation, Reference

from ..checkpoints.splits import Part


def measurement_of(model: nn.Module, source: Part) -> Measurement:
    """With the command's default settings."""
    labelled = (
        source.inputs | {"labels": source.labels}
        if isinstance(source.inputs, dict)
        else (source.inputs, source.labels)
    )
    return Measurement(
        BuiltModel(model), labelled, {TARGET: source[:2].inputs}, ProbeSettings(precision="auto")
    )


def reference_of(model: nn.Module, source: Part) -> Reference:
    measurement = measurement_of(model, source)
    with measurement.probe.caller.evaluating():
        return Reference(measurement)


def observed(pool: Observation, rows: np.ndarray) -> Observation:
    """As if only these examples had been read."""
    moments, logits = {name: one[:, rows] for name, one in pool.moments.items()}, pool.logits[rows]
    return Observation(pool.examples.at(rows), moments, logits, logits, pool.features[rows])


def examples_of(part: Part, model: nn.Module) -> Examples:
    return read_examples(part.inputs, Preprocessing(model), role=TARGET)
