"""Pick a checkpoint; align it if the target has shifted, or else average it with its like; write it.

A mean gains nothing over the pick once both are aligned, and loses more often.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neural_coherence._checkpoints import Checkpoint, SavedRun
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._export.average import check_export
from neural_coherence._export.mean import mean_of
from neural_coherence._export.reading import find, of_the_model, read_whole, states_of
from neural_coherence._export.shipment import Shipment, shown
from neural_coherence._export.writing import format_notes, write_checkpoint
from neural_coherence._models.layout import first_tensor
from neural_coherence._models.weights import load_weights
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.remote_store import store_at
from neural_coherence._results.store import Cache, Store
from neural_coherence._results.trajectories import TARGET
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.rule import rule_named
from neural_coherence._rules.runs.rules import rule_among_runs
from neural_coherence._rules.runs.selection import select_among
from neural_coherence._rules.select import select_checkpoint
from neural_coherence._settings import AnyPath, settings_of
from neural_coherence._shift.alignment import Alignment, alignment_of
from neural_coherence._shift.reference import Reference, UntestableError
from neural_coherence._sweep.measure import Progress, Sweep
from neural_coherence._sweep.reader import check_saved_run
from neural_coherence._sweep.several import (
    Location,
    Measure,
    by_name,
    check_no_store,
    measure_runs,
    open_runs,
)
from neural_coherence._urls import as_path

Architecture = nn.Module | str | None
State = dict[str, Tensor]
CHECKED_EXAMPLES = 4
ROUNDING = 1e-3


def ship(
    model: Architecture | Mapping[str, Architecture],
    checkpoints: Location | Mapping[str, Location],
    out: AnyPath,
    *,
    source: object,
    target: object,
    method: str | None = None,
    top: int | None = None,
    store: AnyPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Shipment:
    """Write the best model for the target that these checkpoints give.

    Args:
        model: The architecture, as for `measure`. It is left as it was found. Among several runs, this
            and `preprocess` may be dicts by the runs' names.
        checkpoints: A run as for `measure`, one checkpoint, or a hub model. Or several to choose among: a
            dict of these by name, or a folder of runs.
        out: It gets the format of the run's own checkpoints, and must not exist yet.
        source: Held-out examples of the training data: 256 or more. With labels, the result is scored.
        target: Examples of the data that the model will meet. Five are enough to start with.
        method: The rule that picks the checkpoint to start from; see `select_checkpoint`. By default
            "source-val" for a single-label classifier, which is then aligned, and otherwise "auto".
        top: How many checkpoints to average. By default the best few, where nothing is aligned and their
            mean does as well on the source as the pick.
        **options: The other options of `measure`.

    Returns:
        What was written, and why. Print it.

    Raises:
        CoherenceError: `out` exists, or the run, the model or the examples cannot be used.

    Example:
        >>> print(nc.ship(model, "runs/exp1", "model.pt", source=validation, target=five_images))
    """
    reading, probing = settings_of(options)
    check_order(out := as_path(out), method, top)
    opened = open_runs(checkpoints if isinstance(checkpoints, Mapping) else {"": checkpoints}, reading)
    if len(opened) > 1 and (isinstance(source, Iterator) or isinstance(target, Iterator)):
        raise CoherenceError("Each run reads the examples anew, and an iterator serves once. Pass a list.")
    models, functions = by_name("model", model, opened), by_name("preprocess", probing.preprocess, opened)
    sweeps = {
        name: Sweep(
            saved,
            models[name],
            source,
            {TARGET: target},
            reading,
            replace(probing, preprocess=functions[name]),
        )
        for name, saved in opened.items()
    }
    if len(sweeps) == 1:
        kept = None if store is None else store_at(store)
        return ship_run(next(iter(sweeps.values())), out, method, top, kept, progress)
    check_no_store(store)
    method = method or "auto"
    return ship_best(
        sweeps, out, method, top, lambda one, told: one.measure(None, method, "reuse", told), progress
    )


def check_order(out: Path, method: str | None, top: int | None) -> None:
    """Before any long work."""
    rule_named(method or "auto", RULES)
    check_export(out, top)


def ship_run(
    sweep: Sweep,
    out: Path,
    method: str | None,
    top: int | None,
    store: Store | None,
    progress: Progress | None,
) -> Shipment:
    saved, choice = sweep.saved, None
    _check_one_target(sweep)
    sweep = replace(sweep, probing=replace(sweep.probing, diagnose=method == "auto"))
    with sweep.prepared() as measurement:
        method = method or ("source-val" if measurement.task.has_classes else "auto")
        # The pick is diagnosed anyway. Only the default rule of `select` needs that beforehand.
        needs_test = method == "auto" and not measurement.task.labels_itself
        sweep = replace(sweep, probing=replace(sweep.probing, diagnose=needs_test))
        if len(saved.checkpoints) > 1:
            only_for = method if store is None or isinstance(store, Cache) else None
            choice = select_checkpoint(
                sweep.read_all(measurement, store, only_for, "reuse", progress), method
            )
        elif sweep.probing.check_setup:
            check_saved_run(saved, measurement)
        return _ship_pick(saved, measurement, choice, top, out)


def ship_best(
    sweeps: Mapping[str, Sweep],
    out: Path,
    method: str,
    top: int | None,
    measure: Measure,
    progress: Progress | None,
) -> Shipment:
    """From the best checkpoint of several runs. Only those of one run are ever averaged."""
    rule_among_runs(method)
    _check_one_target(next(iter(sweeps.values())))
    runs, left_out = measure_runs(sweeps, measure, progress)
    choice = select_among(runs, method, "reuse", left_out)
    sweep = sweeps[choice.name]
    with sweep.prepared() as measurement:
        return replace(_ship_pick(sweep.saved, measurement, choice.within, top, out), runs=choice)


def _check_one_target(sweep: Sweep) -> None:
    if len(sweep.targets) > 1:
        raise CoherenceError("One model is shipped for one target. Run it once for each.")


def _ship_pick(
    saved: SavedRun, measurement: Measurement, choice: Selection | None, top: int | None, out: Path
) -> Shipment:
    checkpoint = find(saved, choice.path) if choice else saved.checkpoints[0]
    try:
        return _Pipeline(saved, measurement).ship(checkpoint, choice, top, out)
    except CheckpointError as error:
        raise CoherenceError(f"Cannot use {checkpoint.path}: {error}.") from error


class _Pipeline:
    """The model, and the weights that it holds as they go from step to step."""

    def __init__(self, saved: SavedRun, measurement: Measurement) -> None:
        self._saved, self._measurement, self._model = saved, measurement, measurement.model
        (self._target,) = measurement.targets.values()
        self._state: State = {}
        self._notes: list[Note] = []

    def ship(self, checkpoint: Checkpoint, choice: Selection | None, top: int | None, out: Path) -> Shipment:
        digest = choice.run.digests[choice.index] if choice else None
        self._load(read_whole(self._saved, checkpoint, self._model, digest))
        steps: tuple[int, ...] = (checkpoint.step,)
        before = None
        if choice and top:
            before, steps = self._score(), self._average(choice, choice.ranking[:top], strict=True)
        alignment, now = self._align()
        before = now if before is None else before
        if alignment and alignment.weights:
            # Rounded as the file will hold them, so that what is scored is what is written.
            self._load(self._state | {k: v.to(self._state[k].dtype) for k, v in alignment.weights.items()})
            now = self._score()
        elif choice and len(choice.run) > 1 and not top and not (alignment and alignment.diagnosis.shifted):
            steps, now = self._average_if_no_worse(choice, now)
        self._write(checkpoint, out)
        assumed = choice.notes if choice else (*self._saved.notes, *self._measurement.notes)
        notes = (
            *self._notes,
            *(alignment.diagnosis.notes if alignment else ()),
            *format_notes(checkpoint, out),
            *assumed,
        )
        return Shipment(
            path=out,
            checkpoint=checkpoint.path,
            choice=choice,
            steps=steps,
            alignment=alignment,
            source_score=now,
            source_score_before=before,
            metric=self._measurement.task.metric or "",
            task=self._measurement.readout.described,
            source_count=len(self._measurement.compared_source),
            count=len(self._target),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _align(self) -> tuple[Alignment | None, float | None]:
        """Not applied yet, and with the score on the source as the weights are."""
        try:
            with self._measurement.probe.caller.evaluating():
                reference = Reference(self._measurement, saved=self._state)
                return alignment_of(reference, self._target), reference.source_score
        except UntestableError as error:
            self._notes.append(Note(Kind.NOT_DIAGNOSED, str(error)))
            return None, self._score()

    def _average(self, choice: Selection, indices: Sequence[int], strict: bool) -> tuple[int, ...]:
        """The steps that went in."""
        states = states_of(self._saved, self._model, choice.run, indices, first=self._state)
        mean, steps = mean_of(states, self._model, strict)
        self._load(mean)
        return steps

    def _average_if_no_worse(
        self, choice: Selection, alone: float | None
    ) -> tuple[tuple[int, ...], float | None]:
        """The steps that went in, and the score on the source. `alone` is the pick's."""
        pick, reason = self._state, "only labelled source examples can show that a mean is safe"
        metric = self._measurement.task.metric or ""
        if self._measurement.task.labels_itself:
            reason = "the pick's loss on the target is measured, and a mean's on the source would say less"
        elif alone is not None:
            steps = self._average(choice, choice.to_average, strict=False)
            mean = self._score() if len(steps) > 1 else alone
            assert mean is not None
            if mean >= alone:
                return steps, mean
            reason = f"the mean of {len(steps)} gets {shown(mean, metric)} on the source"
            reason += f", and the pick {shown(alone, metric)}"
            self._load(pick)
        self._notes.append(Note(Kind.NOT_AVERAGED, f"Not averaged: {reason}."))
        return (choice.step,), alone

    def _write(self, like: Checkpoint, out: Path) -> None:
        expected = self._outputs()

        def check(written: State) -> None:
            load_weights(self._model, written)
            if not (self._outputs() - expected).norm() <= ROUNDING * expected.norm():
                raise CheckpointError("read back, it does not compute what was measured")

        write_checkpoint(self._saved, self._state, like, self._model, out, check)

    def _load(self, state: State) -> None:
        self._state = state
        load_weights(self._model, of_the_model(state))

    def _score(self) -> float | None:
        return self._measurement.score(self._measurement.compared_source)

    def _outputs(self) -> Tensor:
        caller = self._measurement.probe.caller
        with caller.evaluating():
            returned = first_tensor(caller(caller.place(self._target.batch(slice(CHECKED_EXAMPLES))), TARGET))
        if returned is None:
            raise CheckpointError("the model returns no tensor by which to check the file")
        return returned.float()
