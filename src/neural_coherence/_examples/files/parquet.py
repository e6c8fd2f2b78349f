"""Parquet in the Hugging Face layout: a column of images, audio or text, and perhaps a label column."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.columns import Columns, Form, choose_columns
from neural_coherence._examples.items import label_column
from neural_coherence._examples.listing import Listing, concatenate

PEEKED = 32  # rows whose values show what each column holds


def list_parquet(shards: Sequence[Path], text_column: str | None) -> Listing:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")

    @lru_cache(maxsize=1)  # positions ascend, so each row group is read once and one is in memory
    def read_group(path: Path, group: int, columns: tuple[str, ...]) -> Any:
        with parquet.ParquetFile(path) as file:
            return file.read_row_group(group, columns=list(columns))

    def fetch(path: Path, group: int, inputs: Columns, label: str | None, row: int) -> object:
        names = (*inputs.names, *inputs.beside, *([label] if label else []))
        (record,) = read_group(path, group, names).slice(row, 1).to_pylist()
        return inputs.read(record, path.parent), record.get(label)

    groups = []
    chosen: dict[str, Columns] = {}  # by the schema, so that only one of many shards is looked into
    for path in shards:
        try:
            with parquet.ParquetFile(path, pre_buffer=False) as file:
                schema, metadata = file.schema_arrow, file.metadata
                if not metadata.num_rows:
                    continue
                notes: tuple[str, ...] = ()
                if (inputs := chosen.get(key := str(schema.remove_metadata()))) is None:
                    inputs = chosen[key] = choose_columns(
                        next(file.iter_batches(PEEKED)).to_pylist(), text_column
                    )
                    notes = (f"The examples of {path} are {inputs}.",)
                label = label_column(schema.names, inputs.form == Form.WORDS)
                has_names = label is not None and _is_text(schema.field(label).type)
                names = (
                    file.read(columns=[label])[label].unique().drop_null().to_pylist() if has_names else []
                )
        except (arrow.ArrowException, OSError) as error:
            raise CoherenceError(f"{path} is damaged, or is not a Parquet file ({error}).") from error
        label_names, start = _class_label_names(schema, label), 0
        for group in range(metadata.num_row_groups):
            rows = metadata.row_group(group).num_rows
            read, name = partial(fetch, path, group, inputs, label), partial(_name, path, start)
            groups.append(Listing(rows, read, name, tuple(sorted(names)), notes, label_names))
            start += rows
    return concatenate(groups)


def _class_label_names(schema: Any, label: str | None) -> tuple[str, ...]:
    """The datasets library stores a ClassLabel as integers, and its names beside the schema."""
    with suppress(KeyError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]
        return tuple(map(str, feature.get("feature", feature)["names"]))
    return ()


def _is_text(kind: Any) -> bool:
    return str(kind).removeprefix("dictionary<values=").startswith(("string", "large_string"))


def _name(path: Path, start: int, row: int) -> str:
    return f"row {start + row} of {path}"
