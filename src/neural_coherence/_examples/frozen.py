"""Decoded examples, kept as plain bytes so that nothing can change them between checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from tempfile import gettempdir
from typing import IO, NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import ID_TYPES, IDS, MASK, PLAIN, Label, Tensors
from neural_coherence._examples.listing import spread
from neural_coherence._results.notes import Kind, Note

Batch = Tensor | Tensors

MEMORY_BYTES = 256 << 20  # larger sets stay in a temporary file


class Slot(NamedTuple):
    """Where one tensor of one example lies in the buffer."""

    span: slice
    shape: tuple[int, ...]
    dtype: torch.dtype


Row = dict[str, Slot]


@dataclass(frozen=True, eq=False)
class Examples:
    """A fixed set of model inputs. Every batch is a fresh copy."""

    labels: tuple[Label, ...] | None
    classes: tuple[str, ...]  # of the whole set, sorted; empty unless the labels are names
    total: int  # the count before sampling
    notes: tuple[Note, ...]
    _rows: Sequence[Row] = field(repr=False)
    _buffer: np.ndarray = field(repr=False)
    _padding_id: int = field(repr=False)
    label_names: tuple[str, ...] = ()  # what integer labels stand for, if the set says
    annotations: tuple[np.ndarray, ...] | None = field(
        default=None, repr=False
    )  # any labels that are numbers

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def lengths(self) -> list[int]:
        """Each example's number of tokens, or 0."""
        ids = (row.get(IDS) or row.get(PLAIN) for row in self._rows)
        return [one.shape[0] if one and len(one.shape) == 1 and one.dtype in ID_TYPES else 0 for one in ids]

    def batch(self, rows: slice | Sequence[int]) -> Batch:
        """These examples, stacked on the CPU. Sequences are padded on the right to the longest of them."""
        chosen = self._rows[rows] if isinstance(rows, slice) else [self._rows[row] for row in rows]
        batch = {key: self._stack(key, [row[key] for row in chosen]) for key in self._rows[0]}
        return batch.get(PLAIN, batch)

    def sample(self, limit: int | None) -> "Examples":
        """At most `limit` examples, spread over the set and the same every time."""
        return self.at(spread(len(self), limit))

    def at(self, positions: Sequence[int]) -> "Examples":
        labels = self.labels and tuple(self.labels[position] for position in positions)
        annotations = self.annotations and tuple(self.annotations[position] for position in positions)
        return replace(
            self, labels=labels, annotations=annotations, _rows=[self._rows[at] for at in positions]
        )

    def noting(self, *notes: Note) -> "Examples":
        return replace(self, notes=(*self.notes, *notes))

    def distinct(self, role: str) -> "Examples":
        """Without the repeats of an input, which would pass for further evidence."""
        firsts: dict[bytes, int] = {}
        for position, row in enumerate(self._rows):
            firsts.setdefault(self._hashed([row]).digest(), position)
        if not (repeats := len(self) - len(firsts)):
            return self
        kept = replace(self.at([*firsts.values()]), total=self.total - repeats)
        text = f"Duplicates count once: {repeats:,} of the {role} examples are left out."
        return kept.noting(Note(Kind.DUPLICATES, text))

    @cached_property
    def digest(self) -> str:
        """Changes with the content or the labels, and not with the container they came in."""
        return self._hashed(self._rows, repr((self.labels, self.classes))).hexdigest()

    @property
    def annotations_digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(b"".join(one.tobytes() for one in self.annotations or ()))

    def _hashed(self, rows: Sequence[Row], start: str = "") -> xxhash.xxh3_128:
        digest = xxhash.xxh3_128(start.encode())
        for row in rows:
            for key, slot in sorted(row.items()):
                digest.update(repr((key, slot.shape, slot.dtype)).encode())
                digest.update(self._buffer[slot.span].data)
        return digest

    def _stack(self, key: str, column: Sequence[Slot]) -> Tensor:
        tensors = [
            torch.from_numpy(np.array(self._buffer[span])).view(dtype).view(shape)
            for span, shape, dtype in column
        ]
        if len({slot.shape for slot in column}) == 1:
            return torch.stack(tensors)
        return pad_sequence(tensors, batch_first=True, padding_value=self._padding_id if key == IDS else 0)


class Freezer:
    """Writes examples to a file one after another, and checks that they can share a batch."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._first_name = ""
        self.rows: list[Row] = []

    @property
    def size(self) -> int:
        return self._file.tell()

    def add(self, tensors: Tensors, name: str) -> None:
        row = {key: self._write(tensor) for key, tensor in tensors.items()}
        if not self.rows:
            self._first_name = name
        elif _form(row) != _form(self.rows[0]):
            raise CoherenceError(
                f"{name} is {_describe(row)}, but {self._first_name} is {_describe(self.rows[0])}. "
                f"Give all examples one shape and type, or give sequences as dicts with an {MASK!r}."
            )
        self.rows.append(row)

    def finish(self) -> tuple[list[Row], np.ndarray]:
        """The rows, and the bytes they point to. Both outlive the file."""
        rows = self.rows
        if PLAIN in rows[0] and len({row[PLAIN].shape for row in rows}) > 1:
            # Bare token ids of several lengths: only a mask can tell them from their padding.
            rows = [
                {IDS: row[PLAIN], MASK: self._write(torch.ones(row[PLAIN].shape, dtype=torch.long))}
                for row in rows
            ]
        if self.size > MEMORY_BYTES:
            return rows, np.memmap(self._file, dtype=np.uint8, mode="r")
        self._file.seek(0)
        return rows, np.frombuffer(self._file.read(), dtype=np.uint8)

    def _write(self, tensor: Tensor) -> Slot:
        start = self.size
        flat = tensor.reshape(-1).clone(memory_format=torch.contiguous_format)
        try:
            self._file.write(flat.view(torch.uint8).numpy().data)
        except OSError as error:
            raise CoherenceError(
                f"They cannot be kept in {gettempdir()}: {error.strerror}. Use fewer, or set TMPDIR."
            ) from error
        return Slot(slice(start, self.size), tuple(tensor.shape), tensor.dtype)


def _form(row: Row) -> dict[str, object]:
    """What must agree between examples: everything but the length of a sequence that can be padded."""

    def can_pad(key: str, slot: Slot) -> bool:
        is_ids = len(slot.shape) == 1 and slot.dtype in ID_TYPES
        if MASK not in row:
            return is_ids and key == PLAIN
        return is_ids or (len(row[MASK].shape) == 1 and slot.shape[:1] == row[MASK].shape)

    return {
        key: (slot.dtype, len(slot.shape), slot.shape[1:] if can_pad(key, slot) else slot.shape)
        for key, slot in row.items()
    }


def _describe(row: Row) -> str:
    return ", ".join(
        f"{key} {str(slot.dtype).removeprefix('torch.')} {list(slot.shape)}".strip()
        for key, slot in row.items()
    )
