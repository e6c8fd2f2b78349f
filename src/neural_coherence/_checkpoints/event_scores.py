"""Scores from a TensorBoard log that no known trainer wrote, whose steps may count anything."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from neural_coherence._checkpoints.contents import found_in
from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.events import EVENTS, SeveralLogsError, read_events
from neural_coherence._checkpoints.numbering import places_in_any_unit
from neural_coherence._checkpoints.scores import History, Log, default_metric
from neural_coherence._errors import CoherenceError, MissingExtraError
from neural_coherence._results.metric_names import is_validation, may_be_validation

_LOG_FOLDER = re.compile(r".*(log|board|summar|event).*|runs?|tb([-_].*)?|train|val|valid|validation|eval")


def events_near(folders: Sequence[Path], series: Series) -> list[Path]:
    """In the first of `folders` that has any. Only in the run's own is a subfolder of any name a log's."""
    if len(series.files) < 2:  # one file may lie anywhere, and any log has a row for it
        return []
    for folder in folders:
        inside = (one for one in folder.glob("*") if one.is_dir() and one.name != "wandb")
        logs = [
            one
            for one in inside
            if (series.root and folder == folders[0]) or _LOG_FOLDER.fullmatch(one.name.lower())
        ]
        if found := [*folder.glob(EVENTS), *(file for one in logs for file in events_in(one))]:
            return sorted(file for file in found if file.is_file())
    return []


def events_in(folder: Path) -> list[Path]:
    return [file for depth in range(3) for file in folder.glob("*/" * depth + EVENTS) if file.is_file()]


@contextmanager
def if_readable(log: Log) -> Iterator[None]:
    """A run has other sources of a score, so a log that nobody named does not stop it."""
    try:
        yield
    except MissingExtraError as error:
        log.note(f"The TensorBoard log is not read. {error}")
    except SeveralLogsError as error:
        log.note(f"{error} Neither is used; --scores FOLDER names this run's.")


def named_event_scores(path: Path, series: Series, from_zero: bool) -> Log:
    """From the event file, or the folder of them, that the user named."""
    if not (files := events_in(path) if path.is_dir() else [path] * path.exists()):
        found = f" Found there: {found_in(path)}." * path.is_dir()
        raise CoherenceError(f"There is no TensorBoard log at {path}.{found} Pass one, or a CSV file.")
    fill_from_events(log := Log(_source(files)), files, series, from_zero)
    if not log.columns or (log.notes and default_metric(log) is None):
        raise CoherenceError(next(iter(log.notes), f"Nothing in {log.source} scores these checkpoints."))
    return log


def _source(files: Sequence[Path]) -> str:
    first, *others = (file.parent for file in files)
    around = (one for one in (first, *first.parents) if all(other.is_relative_to(one) for other in others))
    return f"the TensorBoard log in {next(around)}"


def fill_from_events(log: Log, files: Sequence[Path], series: Series, from_zero: bool) -> None:
    """Each metric is placed by itself, since one may be logged by the batch and another by the epoch."""
    history: History = defaultdict(dict)
    for step, row in read_events(files):
        for name, value in row.items():
            history[name][step] = value
    source = _source(files)

    @cache
    def places(steps: frozenset[int]) -> dict[str, int] | None:
        try:
            return places_in_any_unit(steps, series, from_zero, source)
        except CoherenceError:
            return None

    unplaced = []
    for name, values in history.items():
        if name in log.columns:  # what a checkpoint stores is surely its own
            continue
        if found := places(frozenset(values)):
            log.fill({name: values}, found)
            log.sources[name] = source
        else:
            unplaced.append(name)
    if lost := [name for name in unplaced if is_validation(name) and may_be_validation(name)]:
        steps = history[lost[0]]
        log.note(
            f"{lost[0]} in {source} is not used: it is open which of its steps, {min(steps)} to "
            f"{max(steps)}, belong to which checkpoint. Pass --scores FILE with a column called checkpoint."
        )
