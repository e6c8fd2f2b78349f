"""Parquet in the Hugging Face layout: an image or a text column, and perhaps a label column."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.items import choose_text_column, label_column
from neural_coherence._examples.listing import Listing, UnreadableError, concatenate
from neural_coherence._examples.pixels import open_image


def list_parquet(shards: Sequence[Path], text_column: str | None) -> Listing:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")

    @lru_cache(maxsize=1)  # positions ascend, so each row group is read once and one is in memory
    def read_group(path: Path, group: int, columns: tuple[str, ...]) -> Any:
        with parquet.ParquetFile(path) as file:
            return file.read_row_group(group, columns=list(columns))

    def fetch(path: Path, group: int, columns: tuple[str, ...], row: int) -> object:
        table = read_group(path, group, columns)
        value, *label = (table[column][row].as_py() for column in columns)
        return _decoded(value, path), *label

    groups = []
    for path in shards:
        try:
            with parquet.ParquetFile(path) as file:
                schema, metadata = file.schema_arrow, file.metadata
                label = label_column(schema.names)
                has_names = label is not None and _is_text(schema.field(label).type)
                names = (
                    file.read(columns=[label])[label].unique().drop_null().to_pylist() if has_names else []
                )
        except (arrow.ArrowException, OSError) as error:
            raise CoherenceError(f"{path} is damaged, or is not a Parquet file ({error}).") from error
        column = _input_column(schema, text_column)
        columns = (column, label) if label else (column,)
        notes = (f"The examples of {path} are its column {column!r}.",) if path == shards[0] else ()
        label_names, start = _class_label_names(schema, label), 0
        for group in range(metadata.num_row_groups):
            rows = metadata.row_group(group).num_rows
            read, name = partial(fetch, path, group, columns), partial(_name, path, start)
            groups.append(Listing(rows, read, name, tuple(sorted(names)), notes, label_names))
            start += rows
    return concatenate(groups)


def _class_label_names(schema: Any, label: str | None) -> tuple[str, ...]:
    """The datasets library stores a ClassLabel as integers, and its names beside the schema."""
    with suppress(KeyError, TypeError, ValueError):
        return tuple(
            map(str, json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]["names"])
        )
    return ()


def _input_column(schema: Any, text_column: str | None) -> str:
    images = [field.name for field in schema if str(field.type).startswith("struct<bytes:")]
    if images and not text_column:
        return str(images[0])
    texts = [field.name for field in schema if _is_text(field.type)]
    if not texts:
        raise CoherenceError(
            f"None of the columns {schema.names} holds images or text. Save numbers as .npy."
        )
    return choose_text_column(texts, text_column)


def _is_text(kind: Any) -> bool:
    return str(kind).removeprefix("dictionary<values=").startswith(("string", "large_string"))


def _decoded(value: Any, shard: Path) -> object:
    if isinstance(value, str):
        return value
    if value and value["bytes"]:
        return open_image(BytesIO(value["bytes"]))
    if value and value.get("path"):
        return open_image(str(shard.parent / value["path"]))
    raise UnreadableError("it is empty")


def _name(path: Path, start: int, row: int) -> str:
    return f"row {start + row} of {path}"
