"""Large files of text, known from records at evenly spread places. Their number is then an estimate."""

import csv
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.files.text import list_records
from neural_coherence._examples.listing import Listing, spread

LARGE_BYTES, LONGEST_LINE = 16 << 20, 1 << 20
PLACES = 1024
RUN, TRIES = 3, 200  # so many whole rows in a row show where one starts, which one of so many lines must


def list_excerpts(kind: str, files: Sequence[str], text_column: str | None) -> Listing | None:
    """None if the files are small, or are not UTF-8 with a record on each line or row."""
    if kind not in (".txt", ".json", ".jsonl", ".ndjson", ".csv", ".tsv"):
        return None
    starts = [0, *accumulate(Path(file).stat().st_size for file in files)]
    if starts[-1] < LARGE_BYTES:
        return None
    found: list[tuple[dict[str, Any], int]] = []
    try:
        for place in spread(starts[-1], PLACES):
            index = bisect_right(starts, place) - 1
            with Path(files[index]).open("rb") as file:
                found += _record_after(place - starts[index], file, kind)
        few = list_records(Path(files[0]), [record for record, _ in found], text_column)
    except (ValueError, RecursionError, csv.Error, CoherenceError):  # a whole reading copes, or says why not
        return None
    total = round(starts[-1] * few.total / sum(size for _, size in found))
    where = files[0] + f" and {len(files) - 1:,} more" * (len(files) > 1)
    notes = (few.notes[0], f"Only excerpts of {where} are read. They suggest {total:,} examples.")
    return Listing(total, lambda row: few.fetch(row * few.total // total), lambda row: where, (), notes)


def _record_after(offset: int, file: IO[bytes], kind: str) -> Iterator[tuple[dict[str, Any], int]]:
    """With its bytes. The one at the offset itself would more often be a long one."""
    header = next(_lines(file, 0), "").removeprefix("\ufeff") if kind in (".csv", ".tsv") else None
    file.seek(offset)
    start = offset + len(file.readline(LONGEST_LINE))
    if header is not None:
        yield from _row_from(start, file, header)
        return
    for line in islice(filter(None, map(str.strip, _lines(file, start))), 1):
        value = line if kind == ".txt" else json.loads(line)
        if not isinstance(value, dict | str):
            raise ValueError("no record")
        yield value if isinstance(value, dict) else {"text": value}, file.tell() - start


def _row_from(start: int, file: IO[bytes], header: str) -> Iterator[tuple[dict[str, Any], int]]:
    """A line may lie inside a quoted cell."""
    delimiter = max(",\t;", key=header.count)
    names = [name.strip().lower() for name in next(csv.reader([header], delimiter=delimiter))]
    for _ in range(TRIES):
        with suppress(csv.Error):
            reader = csv.reader(_lines(file, start), delimiter=delimiter, strict=True)
            rows = [(row, file.tell()) for row in islice(filter(None, reader), RUN)]
            if all(len(row) == len(names) for row, _ in rows):
                # The last is the least likely to be the tail of a cell.
                if len(rows) == RUN:
                    yield dict(zip(names, rows[-1][0], strict=True)), rows[-1][1] - rows[-2][1]
                return
        start += len(next(_lines(file, start)).encode())
    raise ValueError("no row")


def _lines(file: IO[bytes], start: int) -> Iterator[str]:
    file.seek(start)
    while line := file.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE or b"\0" in line:
            raise ValueError("no line of text")
        yield line.decode()
