"""One CSV reader, for tables as programs write them and as spreadsheets save them."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from neural_coherence._errors import CoherenceError

MAX_TABLE_BYTES = 1 << 30
_MAX_ROWS_ABOVE_HEADER = 20


def read_table(path: Path, wanted: Callable[[list[str]], bool]) -> list[dict[str, str]]:
    """The rows below the first row that `wanted` accepts as the header.

    Column names are stripped and lower-cased, for `wanted` too; cells come back as they are. Empty
    rows and unnamed columns are dropped, and a short row is filled with empty cells.
    """
    text = _read_text(path)
    try:
        headers = {
            delimiter: header
            for delimiter in ",;\t"
            if (header := _skip_to_header(_rows(text, delimiter), wanted))
        }
        if not headers:
            start = text.lstrip()[:80].splitlines()
            raise CoherenceError(
                f"{path} has no header row with the columns needed. It starts with {start[0]!r}."
                if start
                else f"{path} is empty."
            )
        # The right delimiter splits the header into the most columns. One column has no delimiter
        # to go by, so there every candidate is tried until the rows fit.
        width = max(map(len, headers.values()))
        *others, last = (delimiter for delimiter, header in headers.items() if len(header) == width)
        for delimiter in others:
            try:
                return _records(path, _rows(text, delimiter), wanted)
            except CoherenceError:
                continue
        return _records(path, _rows(text, last), wanted)
    except csv.Error as error:
        raise CoherenceError(f"{path} is not a readable CSV file: {error}.") from error


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise CoherenceError(f"{path} is larger than {MAX_TABLE_BYTES >> 30} GiB. Pass a part of it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CoherenceError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise CoherenceError(f"Cannot read {path}: {error.strerror}.") from error


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _skip_to_header(rows: Iterator[tuple[int, list[str]]], wanted: Callable[[list[str]], bool]) -> list[str]:
    for _, row in islice(rows, _MAX_ROWS_ABOVE_HEADER + 1):
        if wanted(names := [cell.strip().lower() for cell in row]):
            return names
    return []


def _records(
    path: Path, rows: Iterator[tuple[int, list[str]]], wanted: Callable[[list[str]], bool]
) -> list[dict[str, str]]:
    header = _skip_to_header(rows, wanted)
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
