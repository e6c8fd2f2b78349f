"""Find the examples, choose which to use, decode each once and freeze it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from tempfile import SpooledTemporaryFile
from typing import cast

from torch import Tensor
from torch.utils.data import DataLoader

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import frozen
from neural_coherence._examples.frozen import Examples, Freezer
from neural_coherence._examples.items import Label, as_tensors, has_label_part, split_item
from neural_coherence._examples.listing import (
    MAX_STREAMED,
    MAX_STREAMED_BYTES,
    Listing,
    NoteLog,
    Stream,
    UnreadableError,
    reservoir_slot,
    spread,
)
from neural_coherence._examples.loaders import list_loader
from neural_coherence._examples.memory import list_objects
from neural_coherence._examples.paths import MAX_FILES, as_paths, list_paths
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._results.notes import Kind
from neural_coherence._results.trajectories import TARGET
from neural_coherence._surroundings import seeded

# An iterable is decoded whole up to these sizes. Of a longer one, a reservoir keeps a sample.
MAX_HELD, MAX_HELD_BYTES = 10_000, 2 << 30

Tensors = dict[str, Tensor]
Finish = Callable[[Tensors, Label | None], tuple[Tensors, Label | None]]


def read_examples(
    given: object,
    preprocessing: Preprocessing,
    *,
    role: str,
    limit: int | None = None,
    skip_unreadable: bool = False,
    prepared: bool = False,
    finish: Finish | None = None,
) -> Examples:
    """Decode `given`, or a fixed sample of `limit` examples spread over it.

    `role` names the argument in messages. With `skip_unreadable`, a damaged example is named in the
    notes and left out. `prepared` arrays are spared the preprocessing, and `finish` comes after it.
    The global random generators are seeded meanwhile and restored afterwards.
    """
    with _blaming(role), SpooledTemporaryFile(frozen.MEMORY_BYTES) as file:
        found = find_examples(given, preprocessing.text_column)
        reading = _Decoder(Freezer(file), preprocessing, role, skip_unreadable, prepared, finish)
        return reading.read(found, limit)


def peek(given: object, text_column: str | None, role: str, count: int) -> tuple[list[object], object]:
    """A few raw items, and what to read in the place of `given`, which a look may use up."""
    head: list[object] = []
    with _blaming(role):
        found = find_examples(given, text_column)
        if not isinstance(found, Listing):
            head += islice(found, count)
            rest = chain(head, found)
            return head, rest if isinstance(given, Iterator) else _Resumed(rest, given, text_column)
        for position in spread(found.total, count):
            with suppress(Exception):  # the reading proper names a bad example
                head.append(found.fetch(position))
        return head, found


class _Resumed:
    """Goes on after a look, since an iterable may not start again. Any further pass is a fresh one."""

    def __init__(self, rest: Stream, given: object, text_column: str | None) -> None:
        self._passes = chain([rest], map(find_examples, repeat(given), repeat(text_column)))

    def __iter__(self) -> Stream:
        return cast(Stream, next(self._passes))


@contextmanager
def _blaming(role: str) -> Iterator[None]:
    try:
        with seeded():
            yield
    except (CoherenceError, OSError) as error:
        raise CoherenceError(f"Cannot use the {role} examples. {error}") from error


def find_examples(given: object, text_column: str | None) -> Listing | Stream:
    if isinstance(given, Listing):
        return given
    if isinstance(given, DataLoader):
        return list_loader(given)
    if isinstance(given, Iterator):  # such as Path.glob, whose order means nothing
        head = list(islice(given, 1))
        rest = chain(head, given)
        given = sorted(islice(rest, MAX_FILES + 1)) if as_paths(head) else rest
    paths = as_paths(given)
    return list_paths(paths, text_column) if paths else list_objects(given)


class _Decoder:
    """The state of one call of `read_examples`."""

    def __init__(
        self,
        freezer: Freezer,
        preprocessing: Preprocessing,
        role: str,
        skips: bool,
        prepared: bool,
        finish: Finish | None,
    ) -> None:
        self._freezer, self._preprocessing, self._role, self._skips = freezer, preprocessing, role, skips
        self._prepared, self._last_step = prepared, finish
        self._notes = NoteLog()
        self._labels: list[Label | None] = []
        self._skipped: list[str] = []

    def read(self, found: Listing | Stream, limit: int | None) -> Examples:
        if isinstance(found, Listing):
            return replace(self._read_listing(found, limit), label_names=found.label_names)
        examples = self._read_stream(found, limit or MAX_HELD)
        return examples if limit is None else examples.sample(limit)

    def _read_listing(self, listing: Listing, limit: int | None) -> Examples:
        self._notes.say(*listing.notes)
        for position in spread(listing.total, limit):
            self._add(partial(listing.fetch, position), listing.name(position))
        examples = self._finish(listing.total)
        if examples.classes and listing.classes is not None:
            return replace(examples, classes=listing.classes)
        if examples.classes and limit is not None and limit < listing.total:
            # A class that the sample missed would shift the index of every later one.
            items = map(listing.fetch, range(listing.total))
            labels = {split_item(item, self._preprocessing.text_column)[1] for item in items}
            return replace(examples, classes=tuple(sorted(str(label) for label in labels - {None})))
        return examples

    def _read_stream(self, stream: Stream, limit: int) -> Examples:
        rows, draw, total = self._freezer.rows, random.Random(0), 0
        kept: list[int] = []  # the reservoir, once there is too much to hold
        names: set[Label | None] = set()
        for item in stream:
            if total >= MAX_STREAMED or (
                kept and total * self._freezer.size > MAX_STREAMED_BYTES * len(rows)
            ):
                self._notes.say(f"Only the first {total:,} {self._role} examples of the iterable were read.")
                break
            if not kept and len(rows) >= limit and (total >= MAX_HELD or self._freezer.size > MAX_HELD_BYTES):
                kept = list(spread(len(rows), limit))
            slot, row = reservoir_slot(total, limit, draw) if kept else None, len(rows)
            if slot is not None or not kept:
                self._add(partial(lambda item: item, item), f"example {total}")
            elif isinstance(self._labels[0], str):  # a class that the sample misses still has its number
                names.add(split_item(item, self._preprocessing.text_column)[1])
            if slot is not None and len(rows) > row:
                kept[slot] = row
            total += 1
        examples = self._finish(total)
        if examples.classes:
            examples = replace(
                examples, classes=tuple(sorted({*examples.classes, *map(str, names - {None})}))
            )
        return examples.at(sorted(kept)) if kept else examples

    def _add(self, fetch: Callable[[], object], name: str) -> None:
        try:
            tensors, label = self._decode(fetch())
        except (UnreadableError, OSError) as error:
            if not self._skips:
                raise CoherenceError(f"{name} is unreadable: {error}. Replace it or leave it out.") from error
            self._skipped.append(f"{name} ({error})")
        except CoherenceError as error:
            raise CoherenceError(f"At {name}: {error}") from error
        except Exception as error:  # from the user's Dataset, collate_fn or preprocess
            raise CoherenceError(f"Preparing {name} raised {type(error).__name__}: {error}") from error
        else:
            self._freezer.add(tensors, name)
            self._labels.append(label)

    def _decode(self, item: object) -> tuple[dict[str, Tensor], Label | None]:
        raw, label = split_item(item, self._preprocessing.text_column)
        if isinstance(item, tuple) and len(item) > 2 and raw is not item:
            self._notes.say(f"Of the {len(item)} parts of each {self._role} example, only the first is used.")
        if label is None and self._role.startswith(TARGET) and has_label_part(item):
            self._notes.say(
                f"The {self._role} labels are not used: each must be one integer or name.", kind=Kind.LABELS
            )
        tensors = as_tensors(self._preprocessing.apply(raw, self._notes, self._prepared))
        return self._last_step(tensors, label) if self._last_step else (tensors, label)

    def _finish(self, total: int) -> Examples:
        skipped = "; ".join(self._skipped[:3]) + ("; ..." if len(self._skipped) > 3 else "")
        if not self._labels:
            raise CoherenceError(f"None is readable: {skipped}." if skipped else "There are none.")
        if skipped:
            self._notes.say(
                f"Left out {len(self._skipped)} unreadable of the {self._role} examples: {skipped}."
            )
        labels = tuple(label for label in self._labels if label is not None)
        is_labelled = len(labels) == len(self._labels) and len(set(map(type, labels))) == 1
        if labels and not is_labelled:
            self._notes.say(
                f"The {self._role} labels are not used: some are missing or of another kind.",
                kind=Kind.LABELS,
            )
        classes = sorted({label for label in labels if is_labelled and isinstance(label, str)})
        return Examples(
            labels if is_labelled else None,
            tuple(classes),
            total,
            self._notes.sentences(self._role),
            *self._freezer.finish(),
            self._preprocessing.padding_id,
        )
