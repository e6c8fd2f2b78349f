"""Scores in CSV files: a trainer's log, or the user's own table."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from neural_coherence._errors import CoherenceError

from ..tables import read_table
from .saved import Saved
from .scores import Log, default_metric, find_metric, may_be_validation
from .steps import EPOCH_WORDS, STEP_WORDS, epoch_of

_FILE_WORDS = ("path", "checkpoint", "ckpt", "file", "filename", "name", "revision")
_KEY_WORDS = (*_FILE_WORDS, *STEP_WORDS, *EPOCH_WORDS)
_MISSING = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none"}


def logged_rows(path: Path, key: str) -> dict[int, dict[str, float]]:
    """A trainer's log by its `key` column. Sparse rows are merged, and a resumed run's later rows win."""
    if not path.stat().st_size:  # Lightning empties the file to add a column
        return {}
    merged: dict[int, dict[str, float]] = defaultdict(dict)
    for row in read_table(path, lambda header: key in header):
        if (count := _count(row[key])) is not None:
            merged[count] |= _numbers(row)
    return merged


def read_user_scores(
    path: Path, saved: Sequence[Saved], steps: Sequence[int], metric: str | None
) -> tuple[Log, str]:
    """The table's scores for these checkpoints, and the name of the column to use."""
    table = read_table(path, lambda header: sum(map(bool, header)) > 1 and any(map(_key_word, header)))
    if not table:
        raise CoherenceError(f"{path} has no rows below its header.")
    keys = sorted(filter(_key_word, table[0]), key=lambda name: _KEY_WORDS.index(_key_word(name)))
    owners = {key: list(map(_finder(key, saved, steps), (row[key] for row in table))) for key in keys}
    key = max(keys, key=lambda key: len(set(owners[key]) - {None}))
    matched = [(owner, row) for owner, row in zip(owners[key], table, strict=True) if owner is not None]
    if not matched:
        raise CoherenceError(
            f"No row of {path} names a checkpoint of this run. Its first {key} is {table[0][key]!r}; "
            f"the run starts with {saved[0].path.name} at step {steps[0]}."
        )

    log = Log(str(path))
    for owner, row in matched:
        log.add(owner, _numbers(row))
    plausible = [name for name in log.columns if may_be_validation(name) or name == "loss"]
    metric = metric or default_metric(log) or (plausible[0] if len(plausible) == 1 else None)
    if metric is None:
        raise CoherenceError(
            f"Which column of {path} is the source score? Pass --metric with: {', '.join(log.columns)}."
            if log.columns
            else f"{path} has no column of numbers beside {key}."
        )
    metric = find_metric(log, metric)
    _check_notation(path, metric, [row[metric].strip() for _, row in matched])
    for owner, row in matched:
        if (value := _number(row[metric])) is not None and log.columns[metric].get(owner, value) != value:
            raise CoherenceError(f"{path} has two values of {metric} for {key} {row[key]}. Keep one.")
    return log, metric


def _key_word(column: str) -> str:
    word = re.sub(r"[\s/-]+", "_", column)
    return word if word in _KEY_WORDS else ""


def _finder(column: str, saved: Sequence[Saved], steps: Sequence[int]) -> Callable[[str], str | None]:
    """From a cell of `column` to the path of the checkpoint that it names."""
    known: dict[object, list[str]] = defaultdict(list)
    for one, step in zip(saved, steps, strict=True):
        epoch = epoch_of(one) if _key_word(column) in EPOCH_WORDS else None
        names = {one.path.name, one.path.stem, one.path.name.removesuffix(".pth.tar")}
        for name in {step if epoch is None else epoch, *names, one.path.parts[-2:]}:
            known[name].append(str(one.path))

    def find(cell: str) -> str | None:
        path = PureWindowsPath(cell.strip())  # it splits at either kind of slash
        found = (known.get(name, []) for name in (_count(cell), path.parts[-2:], path.name))
        return next((paths[0] for paths in found if len(paths) == 1), None)

    return find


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
