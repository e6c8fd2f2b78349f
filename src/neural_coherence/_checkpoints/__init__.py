"""Training runs as their trainers left them: checkpoints, source scores and the model that fits them.

discovery, steps    which files are the run's checkpoints, and in what order
several_runs        which folders are runs, in a folder of runs
checkpoint_file     what one of them says about itself
folders, ranks      the files of one that is a folder, or is split by rank
contents            what else was found, for a refusal
trainers/           what differs by trainer: its log and how it names the architecture
scores              which logged number is the source score, and of which weights
score_tables        scores in CSV files; `numbering` says which checkpoint a row is about
events              TensorBoard's files; `event_scores` finds them, and places their rows
exported_tables     the CSV files that TensorBoard and W&B export
files/              bytes to tensors, without running or mapping the file
formats/            a checkpoint's keys to a model's, and back
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import get_args

from neural_coherence._checkpoints.discovery import NotOneRunError, Series, find_series
from neural_coherence._checkpoints.event_scores import named_event_scores
from neural_coherence._checkpoints.events import EVENTS
from neural_coherence._checkpoints.hub_model import Published, fetched_if_published
from neural_coherence._checkpoints.records import Checkpoint, Fetched, Skipped
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._checkpoints.score_tables import given_scores, read_user_scores
from neural_coherence._checkpoints.scores import Log, SourceScores, choose_scores
from neural_coherence._checkpoints.several_runs import SeveralRunsError, runs_in
from neural_coherence._checkpoints.trainers import Hub, Trainer, is_series, trainer_of
from neural_coherence._errors import CoherenceError
from neural_coherence._settings import AnyPath, RunSettings, WeightsChoice
from neural_coherence._urls import as_path

__all__ = ["Checkpoint", "Fetched", "SavedRun", "Skipped", "open_run", "runs_in"]


def open_run(
    location: AnyPath | Sequence[AnyPath], settings: RunSettings = RunSettings(), read_log: bool = True
) -> SavedRun:
    """Open a run's folder, a list of checkpoints in training order, or `hf://org/name`.

    No weights are read yet. A list gives one `Checkpoint` an entry, also for an unreadable one.
    A caller that wants only the weights passes `read_log=False`, so that no fault of the log stops it.
    """
    if settings.weights not in get_args(WeightsChoice):
        raise CoherenceError(f"weights must be auto, raw or ema, not {settings.weights!r}.")
    if is_series(location):
        trainer: Trainer = Hub(location)
    else:
        trainer = trainer_of(_series(location, settings.trust_pickle))
    return SavedRun(trainer, _source_scores(trainer, settings, read_log), settings.trust_pickle)


def _series(location: AnyPath | Sequence[AnyPath], trust_pickle: bool) -> Series:
    match location:
        case [str(name)] if is_series(name):  # as a result names its one model
            location = fetched_if_published(name)
    try:
        series = find_series(location, trust_pickle)
    except NotOneRunError as error:
        if not (runs := runs_in(location, trust_pickle)):
            raise
        advice = f"To choose among its runs: ncoh select {shlex.quote(str(as_path(str(location))))}"
        refusal = SeveralRunsError(f"{error}\n{advice}")
        refusal.runs = runs
        raise refusal from None
    return (
        replace(series, steps=[0], notes=(), name=location.name)
        if isinstance(location, Published)
        else series
    )


def _source_scores(trainer: Trainer, settings: RunSettings, read_log: bool) -> SourceScores:
    scores, has_ema = settings.scores, all(one.has_ema for one in trainer.files)
    if scores is None and read_log:
        return choose_scores(trainer.read_log(), settings.metric, settings, has_ema)
    log, column = Log("source_score"), None
    if isinstance(scores, str | PathLike):
        path, column = as_path(scores), settings.metric
        if path.is_dir() or path.match(EVENTS):
            log = named_event_scores(path, trainer.series, trainer.from_zero)
        else:
            log, column = read_user_scores(path, trainer.series, trainer.from_zero, column)
    # The user's scores are about the weights that the user asks for, else about the trainer's choice.
    log.of_ema = trainer.validates_ema() if settings.weights == "auto" else settings.weights == "ema"
    found = choose_scores(log, column, settings, has_ema)
    if scores is None or isinstance(scores, str | PathLike):
        return found
    return replace(found, by_path=given_scores(scores, trainer.series, trainer.from_zero))
