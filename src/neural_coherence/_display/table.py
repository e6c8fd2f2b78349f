"""Tidy columns, and their CSV."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from typing import Any

from neural_coherence._display.text import counted, html_table, one_line
from neural_coherence._errors import CoherenceError
from neural_coherence._files import starts_with, write_whole
from neural_coherence._urls import as_path

SHOWN = 20
FORMULA_SIGNS = ("=", "+", "-", "@")


class Table(dict[str, list[Any]]):
    """Columns by name, as `pandas.DataFrame` takes them. Values are plain, and a missing one is None."""

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """The table as CSV, which is also written to `path` if there is one. It replaces only such a table.

        A name that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(self)
        writer.writerows([_inert(x) if isinstance(x, str) else x for x in row] for row in self._rows())
        if path is not None:
            file, header = as_path(path), text.getvalue().partition("\n")[0]
            if file.is_file() and file.stat().st_size and not starts_with(file, f"{header}\n"):
                raise CoherenceError(
                    f"{file} exists and is no such table. Choose another name, or delete it."
                )
            write_whole(file, text.getvalue())
        return text.getvalue()

    def __repr__(self) -> str:
        return f"Table({self._size()}: {', '.join(self)})"

    def _repr_html_(self) -> str:
        rows = (map(_shown, row) for row in islice(self._rows(), SHOWN))
        return f"{html_table(rows, self)}<p>{self._size()}</p>"

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.values(), strict=True)

    def _size(self) -> str:
        return counted(len(next(iter(self.values()), ())), "row")


def _inert(name: str) -> str:
    text = one_line(name)
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text


def _shown(value: object) -> str:
    return "" if value is None else format(value, ".4g" if isinstance(value, float) else "")
