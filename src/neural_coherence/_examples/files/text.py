"""Files of text: .txt, JSON, JSON lines, CSV and TSV."""

import json
import re
from ast import literal_eval
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from neural_coherence._csv_tables import read_table
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.columns import TEXT_KEYS, Form, choose_columns, is_blank
from neural_coherence._examples.items import label_column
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
    lines = _lines(read_text(path))
    numbers, texts = list(lines), list(lines.values())
    note = f"Each line of a {path.suffix} file is one example."
    return Listing(len(texts), texts.__getitem__, lambda row: f"line {numbers[row]} of {path}", (), (note,))


def list_json(path: Path, text_column: str | None) -> Listing:
    """One document, or one value a line: each is found under either suffix."""
    text = read_text(path)
    is_one_record = path.suffix.lower() != ".json" and "\n" not in text.strip()
    whole = None if is_one_record else _json(text)
    values = _lines(text) if whole is None else dict(enumerate(_rows_of(whole), 1))
    records = []
    for number, value in values.items():
        record = _json(value) if whole is None else value
        if not isinstance(record, dict | list | str):
            where = f"Line {number}" if whole is None else f"Item {number}"
            raise CoherenceError(f'{where} of {path} is not one JSON object, such as {{"text": "..."}}.')
        records.append(record if isinstance(record, dict) else {_bare_name(record): record})
    return list_records(path, records, text_column)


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
    return list_records(path, rows, text_column)


def list_records(path: Path, records: Sequence[Mapping[str, Any]], text_column: str | None) -> Listing:
    if not records:
        raise CoherenceError(f"{path} holds no examples.")
    columns = choose_columns(records, text_column)
    rows = [row for row, record in enumerate(records) if not is_blank(record.get(columns.names[0]))]
    label = label_column({name: None for record in records for name in record}, columns.form == Form.WORDS)
    labels = _typed([records[row].get(label) if label else None for row in rows])
    notes = [f"The examples of {path} are {columns}."]
    if len(rows) < len(records):
        notes.append(
            f"Left out {len(records) - len(rows)} of the rows of {path}: they have no {columns.form}."
        )
    return Listing(
        len(rows),
        lambda position: (columns.read(records[rows[position]], path.parent), labels[position]),
        lambda position: f"record {rows[position] + 1} of {path}",
        tuple(sorted({label for label in labels if isinstance(label, str) and label})),
        tuple(notes),
    )


def _json(text: str) -> Any:
    """None if it is no JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _rows_of(document: Any) -> Sequence[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(isinstance(column, dict) for column in document.values()):  # as pandas writes a table
        rows = next(iter(document.values()))
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    data = document.get("data")
    return data if isinstance(data, list) and data and isinstance(data[0], dict) else [document]


def _bare_name(value: str | list[Any]) -> str:
    """The column that a value stands for if it is given without one."""
    return (
        "text" if isinstance(value, str) else "messages" if value and isinstance(value[0], dict) else "tokens"
    )


def _typed(cells: list[Any]) -> Sequence[object]:
    """Class indices if the column is mostly numbers, so that a stray "n/a" does not make them names."""
    lists = [_as_list(cell) for cell in cells]
    if lists.count(None) < len(lists):
        return lists
    texts = [
        cell.strip() for cell in cells if isinstance(cell, str) and re.fullmatch(r"\s*-?\d+,\d+\s*", cell)
    ]
    if any(text[-4:-3] != "," for text in texts):  # else the commas may as well mark thousands
        cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
    numbers = [_number(cell) for cell in cells]
    if 2 * numbers.count(None) >= len(numbers):
        return [cell.strip() if isinstance(cell, str) else None for cell in cells]
    if not all(number is None or number.is_integer() for number in numbers):
        return numbers  # the targets of a regression
    return [None if number is None else int(number) for number in numbers]


def _as_list(cell: Any) -> list[Any] | None:
    """A table keeps one as JSON or, from pandas, as Python prints it."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            cell = literal_eval(cell.strip())
    return cell if isinstance(cell, list) else None


def _number(cell: Any) -> float | None:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-") if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        return None


def _lines(text: str) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    lines = text.split("\n")  # splitlines would also split inside a JSON string
    return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
