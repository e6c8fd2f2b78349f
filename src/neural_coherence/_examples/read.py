"""Find the examples, choose which to use, decode each once and freeze it."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from tempfile import SpooledTemporaryFile

import numpy as np

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import frozen
from neural_coherence._examples.annotations import annotation_of
from neural_coherence._examples.files import MAX_FILES, as_paths, list_paths
from neural_coherence._examples.frozen import Examples, Freezer
from neural_coherence._examples.items import (
    Label,
    Tensors,
    as_tensors,
    has_label_part,
    split_item,
)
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
from neural_coherence._examples.memory import list_objects
from neural_coherence._examples.model_hints import padding_id
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._results.notes import Kind
from neural_coherence._results.trajectories import TARGET
from neural_coherence._surroundings import seeded

# An iterable is decoded whole up to these sizes. Of a longer one, a reservoir keeps a sample.
MAX_HELD, MAX_HELD_BYTES = 10_000, 2 << 30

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
    with blaming(role), SpooledTemporaryFile(frozen.MEMORY_BYTES) as file:
        found = find_examples(given, preprocessing.text_column)
        decoder = _Decoder(Freezer(file), preprocessing, role, skip_unreadable, prepared, finish)
        if isinstance(found, Listing):
            return decoder.read_listing(found, limit)
        return decoder.read_stream(found, limit or MAX_HELD).sample(limit)


@contextmanager
def blaming(role: str) -> Iterator[None]:
    """Seeds the generators, and names the argument in an error."""
    try:
        with seeded():
            yield
    except (CoherenceError, OSError) as error:
        raise CoherenceError(f"Cannot use the {role} examples. {error}") from error


def find_examples(given: object, text_column: str | None) -> Listing | Stream:
    if isinstance(given, Listing):
        return given
    if isinstance(given, Iterator):  # such as Path.glob, whose order means nothing
        head = list(islice(given, 1))
        rest = chain(head, given)
        given = sorted(islice(rest, MAX_FILES + 1)) if as_paths(head) else rest
    paths = as_paths(given)
    return list_paths(paths, text_column) if paths else list_objects(given)


@dataclass
class _Decoder:
    """The state of one call of `read_examples`."""

    freezer: Freezer
    preprocessing: Preprocessing
    role: str
    skip_unreadable: bool
    prepared: bool
    finish: Finish | None
    log: NoteLog = field(default_factory=NoteLog)
    labels: list[Label | None] = field(default_factory=list)
    annotations: list[np.ndarray | None] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def read_listing(self, listing: Listing, limit: int | None) -> Examples:
        self.log.say(*listing.notes)
        positions = spread(listing.total, limit)
        for position in positions:
            self._add(partial(listing.fetch, position), listing.name(position))
        classes: Iterable[Label | None] = listing.classes or ()
        if listing.classes is None and len(positions) < listing.total:
            classes = (self._split(listing.fetch(position))[1] for position in range(listing.total))
        return self._examples(listing.total, classes, listing.label_names)

    def read_stream(self, stream: Stream, limit: int) -> Examples:
        rows, draw, total = self.freezer.rows, random.Random(0), 0
        kept: list[int] = []  # the reservoir, once there is too much to hold
        classes: set[Label | None] = set()
        for item in stream:
            size, row = self.freezer.size, len(rows)
            if total >= MAX_STREAMED or (kept and total * size > MAX_STREAMED_BYTES * row):
                self.log.say(f"Only the first {total:,} {self.role} examples of the iterable were read.")
                break
            if not kept and row >= limit and (total >= MAX_HELD or size > MAX_HELD_BYTES):
                kept = list(spread(row, limit))
            slot = reservoir_slot(total, limit, draw) if kept else None
            if slot is not None or not kept:
                self._add(partial(lambda item: item, item), f"example {total}")
            elif isinstance(self.labels[0], str):
                classes.add(self._split(item)[1])
            if slot is not None and len(rows) > row:
                kept[slot] = row
            total += 1
        examples = self._examples(total, classes, ())
        return examples.at(sorted(kept)) if kept else examples

    def _split(self, item: object) -> tuple[object, Label | None]:
        return split_item(item, self.preprocessing.text_column)

    def _add(self, fetch: Callable[[], object], name: str) -> None:
        try:
            tensors, label, annotation = self._decode(fetch())
        except (UnreadableError, OSError) as error:
            if not self.skip_unreadable:
                raise CoherenceError(f"{name} is unreadable: {error}. Replace it or leave it out.") from error
            self.skipped.append(f"{name} ({error})")
        except CoherenceError as error:
            raise CoherenceError(f"At {name}: {error}") from error
        except Exception as error:  # from the user's Dataset, collate_fn or preprocess
            raise CoherenceError(f"Preparing {name} raised {type(error).__name__}: {error}") from error
        else:
            self.freezer.add(tensors, name)
            self.labels.append(label)
            self.annotations.append(annotation)

    def _decode(self, item: object) -> tuple[Tensors, Label | None, np.ndarray | None]:
        raw, label = self._split(item)
        if isinstance(item, tuple) and len(item) > 2 and raw is not item:
            self.log.say(f"Of the {len(item)} parts of each {self.role} example, only the first is used.")
        tensors = as_tensors(inputs := self.preprocessing.apply(raw, self.log, self.prepared))
        # Batch hooks may change such labels, as they do the inputs.
        annotation = None if self.finish else annotation_of(item, raw, inputs, tensors)
        if label is None and annotation is None and self.role.startswith(TARGET) and has_label_part(item):
            self._note_unused_labels("each must be a name, or numbers that still fit the preprocessed input")
        return *(self.finish(tensors, label) if self.finish else (tensors, label)), annotation

    def _note_unused_labels(self, why: str) -> None:
        self.log.say(f"The {self.role} labels are not used: {why}.", kind=Kind.LABELS)

    def _examples(
        self, total: int, all_labels: Iterable[Label | None], label_names: tuple[str, ...]
    ) -> Examples:
        """`all_labels` are gone through only if the labels are names."""
        skipped = "; ".join(self.skipped[:3]) + ("; ..." if len(self.skipped) > 3 else "")
        if not self.labels:
            none = " ".join(["There are none.", *self.log.notes(self.role)])
            raise CoherenceError(f"None is readable: {skipped}." if skipped else none)
        if skipped:
            self.log.say(f"Left out {len(self.skipped)} unreadable of the {self.role} examples: {skipped}.")
        kinds = set(map(type, self.labels))
        annotations = tuple(one for one in self.annotations if one is not None)
        annotations = annotations if len(annotations) == len(self.labels) else ()
        if not annotations and (len(kinds) > 1 or any(one is not None for one in self.annotations)):
            self._note_unused_labels("some are missing or of another kind")
        labels = tuple(label for label in self.labels if label is not None and len(kinds) == 1)
        # A class that the sample missed would shift the index of every later one.
        is_named = bool(labels) and isinstance(labels[0], str)
        classes = {str(label) for label in chain(labels, all_labels) if label is not None} if is_named else ()
        return Examples(
            labels or None,
            tuple(sorted(classes)),
            total,
            self.log.notes(self.role),
            *self.freezer.finish(),
            padding_id(self.preprocessing.model),
            label_names,
            annotations or None,
        )
