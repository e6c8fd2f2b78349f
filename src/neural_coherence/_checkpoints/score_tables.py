"""Scores in CSV files, a trainer's log or the user's own table, and scores given in Python."""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.exported_tables import ANY_STEP, CALL_STEP, Rows, plain_table
from neural_coherence._checkpoints.numbering import Unit, places_among, places_in_any_unit
from neural_coherence._checkpoints.scores import Log, default_metric, find_metric
from neural_coherence._checkpoints.steps import EPOCH_WORDS, STEP_WORDS
from neural_coherence._csv_tables import read_table
from neural_coherence._errors import CoherenceError
from neural_coherence._results.metric_names import may_be_validation, parts_of

_FILE_WORDS = ("path", "checkpoint", "ckpt", "file", "filename", "name", "revision")
_KEY_WORDS = (*_FILE_WORDS, *STEP_WORDS, *EPOCH_WORDS, ANY_STEP, CALL_STEP)
_MISSING = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none"}


def logged_rows(path: Path, key: str) -> list[tuple[int, int | None, dict[str, float]]]:
    """Each row of a trainer's log: its `key`, its epoch if it has one, and its numbers."""
    if not path.stat().st_size:  # Lightning empties the file to add a column
        return []
    rows = ((_count(row[key]), row) for row in read_table(path, lambda header: key in header))
    return [(count, _count(row.get("epoch", "")), _numbers(row)) for count, row in rows if count is not None]


def given_scores(
    scores: Iterable[Any] | Mapping[int, Any], series: Series, from_zero: bool
) -> dict[str, float]:
    """By path, from one score a checkpoint or from a dictionary by step."""
    try:
        pairs = scores.items() if isinstance(scores, Mapping) else enumerate(scores)
        values = {_whole(step): math.nan if value is None else float(value) for step, value in pairs}
    except (TypeError, ValueError) as error:
        raise CoherenceError(
            f"source_score must be a list of numbers, a dictionary by step or a CSV file: {error}."
        ) from error
    if isinstance(scores, Mapping):
        places = places_among(values, None, series, from_zero, "source_score")
    elif len(values) == len(series.files):
        places = _positions(series)
    else:
        raise CoherenceError(f"source_score has {len(values)} values for {len(series.files)} checkpoints.")
    if not places:
        raise CoherenceError(
            f"source_score has none of the checkpoints' steps, {series.steps[0]} to {series.steps[-1]}, or "
            "too few of them. Key it by these steps, or pass a list with one score a checkpoint."
        )
    log = Log("source_score")
    log.fill({"score": values}, places)
    return log.columns.get("score", {})


def read_user_scores(path: Path, series: Series, from_zero: bool, metric: str | None) -> tuple[Log, str]:
    """The table's scores for these checkpoints, and the name of the column to use."""
    table = read_table(path, lambda header: sum(map(bool, header)) > 1 and any(map(_key_word, header)))
    if not table:
        raise CoherenceError(f"{path} has no rows below its header.")
    table = plain_table(table, path, metric)
    keys = sorted(filter(_key_word, table[0]), key=lambda name: _KEY_WORDS.index(_key_word(name)))
    metric = _score_column(path, table, keys[0], metric)
    logs, refusals = [], []
    for key in keys:
        try:
            logs.append(_scores_by(key, path, table, metric, series, from_zero))
        except CoherenceError as error:  # another column may settle what this one leaves open
            refusals.append(error)
    if not logs:
        raise refusals[0]
    return max(logs, key=lambda log: len(log.columns[metric])), metric


def _score_column(path: Path, table: Rows, key: str, metric: str | None) -> str:
    filled = {name for row in table for name in _numbers(row)}
    log = Log(str(path), {name: {} for name in table[0] if name in filled})
    if metric is None:
        plausible = [name for name in log.columns if may_be_validation(name) or name == "loss"]
        parts = parts_of(plausible) if len(plausible) > 1 else set()
        whole = [name for name in plausible if name not in parts]
        metric = default_metric(log) or (whole[0] if len(whole) == 1 else None)
        if metric is None or metric in parts:
            raise CoherenceError(
                f"Which column of {path} is the source score? Pass --metric with: {', '.join(log.columns)}."
                if log.columns
                else f"{path} has no column of numbers beside {key}."
            )
    return find_metric(log, metric)


def _scores_by(key: str, path: Path, table: Rows, metric: str, series: Series, from_zero: bool) -> Log:
    cells, word = [row[key] for row in table], _key_word(key)
    numbers = _named_positions(cells, series)
    if set(numbers) != {None} and (word in _FILE_WORDS or not any(map(_count, cells))):
        places = _positions(series)
    else:
        numbers = list(map(_count, cells))
        unit: Unit | None = "step" if word in STEP_WORDS else "epoch" if word in EPOCH_WORDS else None
        counts = {n for n in numbers if n is not None}
        if word in (ANY_STEP, CALL_STEP):
            counts = {
                n for n, row in zip(numbers, table, strict=True) if n is not None and row[metric].strip()
            }
            places = places_in_any_unit(counts, series, from_zero, str(path))
        else:
            places = places_among(counts, unit, series, from_zero, str(path))
        if word == CALL_STEP and (not places or {*places.values()} - counts - {min(places.values())}):
            raise CoherenceError(
                f"The Step of {path} counts the calls of wandb.log, and does not meet the checkpoints' "
                "steps. Export the chart with the epoch or trainer/global_step as its x axis."
            )
    rows = [(number, row) for number, row in zip(numbers, table, strict=True) if number is not None]
    _check_notation(path, metric, [row[metric].strip() for _, row in rows])
    values: dict[int, float] = {}
    for number, row in rows if places else ():
        if (value := _number(row[metric])) is not None and values.setdefault(number, value) != value:
            raise CoherenceError(f"{path} has two values of {metric} for {key} {row[key]}. Keep one.")
    log = Log(str(path))
    log.fill({metric: values}, places)
    if not log.columns:
        raise CoherenceError(
            f"No row of {path} scores a checkpoint of this run, or too few do. Its first {key} is "
            f"{cells[0]!r}; the run starts with {series.files[0].path.name} at step {series.steps[0]}."
        )
    return log


def _key_word(column: str) -> str:
    word = re.sub(r"^train(er)?_", "", re.sub(r"[\s/-]+", "_", column))  # as W&B exports it
    return word if word in _KEY_WORDS else ""


def _positions(series: Series) -> dict[str, int]:
    return {str(one.path): position for position, one in enumerate(series.files)}


def _named_positions(cells: Sequence[str], series: Series) -> list[int | None]:
    """For each cell, the position of the one checkpoint that it names."""
    known: dict[object, set[int]] = defaultdict(set)
    for position, path in enumerate(one.path for one in series.files):
        bare = path.name.removesuffix(".pth.tar")
        for name in (path.name, path.stem, bare, path.parts[-2:], path.parent.name):
            known[name].add(position)
    sole = {name: min(positions) for name, positions in known.items() if len(positions) == 1}
    named = (PureWindowsPath(cell.strip()) for cell in cells)  # it splits at either kind of slash
    return [sole.get(path.parts[-2:], sole.get(path.name)) for path in named]


def _whole(step: Any) -> int:
    """Keys that went through JSON are text, and those of a data frame may be floats."""
    return operator.index(step if (count := _count(str(step))) is None else count)


def _count(cell: str) -> int | None:
    """A step or an epoch, also as `1,000`, `1.000` or `12.0`."""
    cell = cell.strip()
    if re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
        return int(re.sub(r"\D", "", cell))
    number = _number(cell)
    return int(number) if number is not None and number.is_integer() else None


def _check_notation(path: Path, column: str, cells: Sequence[str]) -> None:
    cells = [cell for cell in cells if cell.lower() not in _MISSING]
    if text := [cell for cell in cells if _number(cell) is None]:
        raise CoherenceError(f"{path}: {text[0]!r} in the column {column} is not a number. Fix or clear it.")
    # Beside 0.5, is 1,234 one or a thousand? Beside 71%, is 0.7 less or the same?
    for forms in ((r"^[^.]*,[^.]*$", r"^[^,]*\.[^,]*$|,.*\."), (r"%", r"^[^%]*$")):
        one, other = (next((cell for cell in cells if re.search(form, cell)), None) for form in forms)
        if one and other:
            raise CoherenceError(f"{path}: the column {column} has {one} and {other}. Write them alike.")


def _numbers(row: Mapping[str, str]) -> dict[str, float]:
    values = {name: _number(cell) for name, cell in row.items() if cell and not _key_word(name)}
    return {name: value for name, value in values.items() if value is not None}


def _number(cell: str) -> float | None:
    cell = re.sub(r"[\s'%]", "", cell).replace("\N{MINUS SIGN}", "-")
    if cell.rfind(",") > cell.rfind("."):  # the last mark is the decimal one
        cell = cell.replace(".", "").replace(",", ".")
    try:
        return None if cell.lower() in _MISSING else float(cell.replace(",", ""))
    except ValueError:
        return None
