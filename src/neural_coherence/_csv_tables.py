"""One CSV reader, for tables as programs write them and as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from neural_coherence._errors import CoherenceError

MAX_TABLE_BYTES = 1 << 30
_MAX_ROWS_ABOVE_HEADER = 20

_Rows = Iterator[tuple[int, list[str]]]  # each with its line number


def read_table(path: Path, wanted: Callable[[list[str]], bool]) -> list[dict[str, str]]:
    """The rows below the first row that `wanted` accepts as the header.

    Column names are stripped and lower-cased, for `wanted` too; cells come back as they are. Empty
    rows and unnamed columns are dropped, and a short row is filled with empty cells.
    """
    lines = _read_lines(path)
    try:
        tables = [_split(lines, delimiter, wanted) for delimiter in ",;\t"]
        # The right delimiter splits the header into the most columns. One column has no delimiter
        # to go by, so there every candidate is tried until the rows fit.
        if width := max(len(table[0]) for table in tables):
            *others, last = (table for table in tables if len(table[0]) == width)
            for table in others:
                with suppress(CoherenceError):
                    return _records(path, *table)
            return _records(path, *last)
    except csv.Error as error:
        raise CoherenceError(f"{path} is not a readable CSV file: {error}.") from error
    if not (start := next(filter(None, map(str.strip, lines)), "")[:80]):
        raise CoherenceError(f"{path} is empty.")
    raise CoherenceError(f"{path} has no header row with the columns needed. It starts with {start!r}.")


def _read_lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise CoherenceError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GiB. Pass a part of it.")
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError as error:
        raise CoherenceError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise CoherenceError(f"Cannot read {path}: {error.strerror}.") from error


def _split(
    lines: list[str], delimiter: str, wanted: Callable[[list[str]], bool]
) -> tuple[list[str], _Rows, int]:
    """The header, empty if there is none, the rows below it that hold something, and any misquoted line."""
    misquoted = _misquoted_line(lines, delimiter)
    is_raw = misquoted and delimiter == "\t"  # TSV files often use no quoting at all
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL,
    )
    rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    headers = ([cell.strip().lower() for cell in row] for _, row in islice(rows, _MAX_ROWS_ABOVE_HEADER + 1))
    return next(filter(wanted, headers), []), rows, 0 if is_raw else misquoted


def _misquoted_line(lines: list[str], delimiter: str) -> int:
    """Where the first row starts whose stray quote swallows the rows below it. 0 if there is none."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (start := reader.line_num + 1) <= len(lines):
        try:
            next(reader)
        except csv.Error as error:
            if reader.line_num > start and "field limit" not in str(error):
                return start
    return 0


def _records(path: Path, header: list[str], rows: _Rows, misquoted: int) -> list[dict[str, str]]:
    if misquoted:
        raise CoherenceError(
            f"{path}, line {misquoted}: a stray quote. Quote the cell, and double its quotes."
        )
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise CoherenceError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    records = []
    for line, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise CoherenceError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns. "
                "Put quotes around a cell that holds the delimiter."
            )
        row += [""] * (len(header) - len(row))
        records.append({name: cell for name, cell in zip(header, row, strict=False) if name})
    return records
