"""Files of text: .txt, JSON lines, CSV and TSV."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from neural_coherence._csv_tables import read_table
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import TEXT_KEYS, choose_text_column, label_column
from neural_coherence._examples.listing import Listing, UnreadableError

MAX_TEXT_BYTES = 1 << 30


def read_text(path: str | Path) -> str:
    if Path(path).stat().st_size > MAX_TEXT_BYTES:
        raise UnreadableError(f"it is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    with suppress(UnicodeDecodeError):
        text = Path(path).read_text(encoding="utf-8-sig")
        if "\0" not in text:
            return text
    raise UnreadableError("it is not UTF-8 text; save it as UTF-8")


def list_lines(path: Path) -> Listing:
    lines = _lines(path)
    numbers, texts = list(lines), list(lines.values())
    note = f"Each line of a {path.suffix} file is one example."
    return Listing(len(texts), texts.__getitem__, lambda row: f"line {numbers[row]} of {path}", (), (note,))


def list_json_lines(path: Path, text_column: str | None) -> Listing:
    records = []
    for number, line in _lines(path).items():
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict | str):
            raise CoherenceError(
                f'Line {number} of {path} is not one JSON object, such as {{"text": "..."}}.'
            )
        records.append({"text": record} if isinstance(record, str) else record)
    return _list_records(path, records, text_column)


def list_table(path: Path, text_column: str | None) -> Listing:
    # Only a known name marks the header: any other first row might as well be the first example.
    names = {text_column.strip().lower()} if text_column else set(TEXT_KEYS)
    verdicts = []

    def is_header(cells: list[str]) -> bool:
        verdicts.append(not names.isdisjoint(cells))
        return verdicts[-1]

    try:
        rows = read_table(path, is_header)
    except CoherenceError as error:
        if verdicts and not any(verdicts):
            raise CoherenceError(
                f"{error} Name its text column with --text-column (text_column=), or save numbers as .npy."
            ) from error
        raise
    return _list_records(path, rows, text_column)


def _list_records(path: Path, records: Sequence[Mapping[str, Any]], text_column: str | None) -> Listing:
    if not records:
        raise CoherenceError(f"{path} holds no examples.")
    names = {name: None for record in records for name, value in record.items() if isinstance(value, str)}
    column = choose_text_column(names, text_column)
    rows = [row for row, record in enumerate(records) if str(record.get(column) or "").strip()]
    texts = [str(records[row][column]) for row in rows]
    label = label_column({name: None for record in records for name in record})
    labels = _typed([records[row].get(label) if label else None for row in rows])
    notes = [f"The text of {path} is its column {column!r}."]
    if len(rows) < len(records):
        notes.append(f"Left out {len(records) - len(rows)} of the rows of {path}: they have no text.")
    return Listing(
        len(rows),
        lambda position: (texts[position], labels[position]),
        lambda position: f"record {rows[position] + 1} of {path}",
        notes=tuple(notes),
    )


def _typed(cells: list[Any]) -> Sequence[object]:
    """Class indices if the column is mostly numbers, so that a stray "n/a" does not make them names."""
    numbers = [_number(cell) for cell in cells]
    if 2 * numbers.count(None) >= len(numbers):
        return [cell.strip() if isinstance(cell, str) else None for cell in cells]
    if not all(number is None or number.is_integer() for number in numbers):
        return [None] * len(cells)  # the targets of a regression
    return [None if number is None else int(number) for number in numbers]


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return None


def _lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    lines = read_text(path).split("\n")  # splitlines would also split inside a JSON string
    return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
