"""A diagnosis of a model in memory, or of saved weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from neural_coherence._checkpoints import open_run
from neural_coherence._checkpoints.hub_model import fetched_if_published
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.trajectories import TARGET
from neural_coherence._settings import AnyPath, settings_of
from neural_coherence._shift.diagnosing import diagnose_measured, measurement_of
from neural_coherence._sweep.measure import Sweep
from neural_coherence._sweep.reader import check_saved_run, load_checkpoint


def diagnose(
    model: nn.Module | str | None,
    checkpoints: AnyPath | Sequence[AnyPath] | None = None,
    *,
    source: object,
    target: object,
    **options: Any,
) -> Diagnosis:
    """Say whether the target differs from the source, and what accuracy to expect on it.

    Args:
        model: The trained model, which is left as it was found. With `checkpoints`, its architecture, as
            for `measure`.
        checkpoints: One checkpoint, a hub model, or a run, of which source validation's pick is taken.
        source: Held-out examples of the training data: 256 or more, and at least 32. The estimate
            needs their labels.
        target: Examples of the data that the model will meet. Their labels are not used.
        **options: The fields of `ProbeSettings`. With `checkpoints`, also how `measure` opens a run.

    Returns:
        The verdict and the estimate. Print it for the reasons.

    Raises:
        CoherenceError: The model or the examples cannot be used, or do not fit together.

    Example:
        >>> found = nc.diagnose(model, source=validation, target=five_images)
        >>> found.shifted, found.score, found.interval
    """
    if checkpoints is None:
        measurement = measurement_of(model, source, target, options)
        found = diagnose_measured(measurement)[TARGET]
        return replace(found, notes=(*measurement.notes, *found.notes))
    reading, probing = settings_of(options)
    saved = open_run(fetched_if_published(checkpoints), reading)
    return diagnose_saved(Sweep(saved, model, source, {TARGET: target}, reading, probing))[TARGET]


def diagnose_saved(sweep: Sweep) -> dict[str, Diagnosis]:
    """By the targets' names."""
    saved, checkpoint = sweep.saved, sweep.saved.source_best or sweep.saved.checkpoints[-1]
    with sweep.prepared() as measurement:
        if sweep.probing.check_setup:
            check_saved_run(saved, measurement)
        try:
            load_checkpoint(saved, checkpoint, measurement)
            found = diagnose_measured(measurement)
        except CheckpointError as error:
            raise CoherenceError(f"Cannot use {checkpoint.path}: {error}.") from error
        notes = (*saved.notes, *measurement.notes)
    return {
        k: replace(one, checkpoint=checkpoint.path, notes=(*notes, *one.notes)) for k, one in found.items()
    }
