"""Examples that have been found but not yet decoded, and the choice of which to decode."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from neural_coherence._errors import CoherenceError
from neural_coherence._results.notes import Kind, Note

MAX_STREAMED, MAX_STREAMED_BYTES = 1_000_000, 32 << 30  # an iterable may never end


class UnreadableError(CoherenceError):
    """One example is damaged. The message says how; whoever catches it knows which example it was."""


@dataclass(frozen=True)
class Listing:
    """A set that can be read at any position. An item is an input, an (input, label) pair or a dict."""

    total: int
    fetch: Callable[[int], object]
    name: Callable[[int], str] = "example {}".format
    classes: tuple[str, ...] | None = None  # None: unknown until every label has been seen
    notes: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()  # what integer labels stand for, if the set says


Stream = Iterator[object]
"""Items that can be read once, in order, and may never end."""


class NoteLog:
    """What one reading has to tell the user, each thing once."""

    def __init__(self) -> None:
        self._notes: dict[str, Kind] = {}
        self._events: Counter[str] = Counter()

    def say(self, *sentences: str, kind: Kind = Kind.EXAMPLES) -> None:
        self._notes.update(dict.fromkeys(sentences, kind))

    def count(self, event: str) -> None:
        self._events[event] += 1

    def notes(self, role: str) -> tuple[Note, ...]:
        self.say(*(f"{event}: {times} of the {role} examples." for event, times in self._events.items()))
        return tuple(Note(kind, text) for text, kind in self._notes.items())


def spread(total: int, limit: int | None) -> Sequence[int]:
    """At most `limit` ascending positions: one drawn from each of `limit` equal stretches of the set.

    The stretches keep a class-sorted set in proportion; the draw keeps a periodic one from aliasing.
    """
    if limit is None or total <= limit:
        return range(total)
    if limit < 1:
        raise CoherenceError(f"The number of examples to use must be at least 1, not {limit}.")
    draw = random.Random(0).random  # the one method whose sequence Python promises never to change
    edges = (total * stretch // limit for stretch in range(limit + 1))
    return [start + int(draw() * (stop - start)) for start, stop in pairwise(edges)]


def reservoir_slot(position: int, size: int, draw: random.Random) -> int | None:
    """Which of `size` kept items this later one replaces, so that all so far are equally likely to stay."""
    slot = int(draw.random() * (position + 1))
    return slot if slot < size else None


def concatenate(parts: Sequence[Listing]) -> Listing:
    if len(parts) == 1:
        return parts[0]
    starts = [0, *accumulate(part.total for part in parts)]

    def fetch(position: int) -> object:
        part = bisect_right(starts, position) - 1
        return parts[part].fetch(position - starts[part])

    def name(position: int) -> str:
        part = bisect_right(starts, position) - 1
        return parts[part].name(position - starts[part])

    known = all(part.classes is not None for part in parts)
    classes = tuple(sorted({name for part in parts for name in part.classes or ()})) if known else None
    label_names = {part.label_names for part in parts}
    if len(label_names - {()}) > 1:
        raise CoherenceError("The files number their classes in different ways. Give them one at a time.")
    notes = tuple(note for part in parts for note in part.notes)
    return Listing(starts[-1], fetch, name, classes, notes, max(label_names, default=()))
