"""Find the examples, choose which to use, decode each once and freeze it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from tempfile import SpooledTemporaryFile

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from neural_coherence._errors import CoherenceError
from neural_coherence._readers.examples import frozen
from neural_coherence._readers.examples.frozen import Examples, Freezer
from neural_coherence._readers.examples.items import Label, as_tensors, split_item
from neural_coherence._readers.examples.listing import Listing, Notes, Stream, UnreadableError, spread
from neural_coherence._readers.examples.loaders import list_loader
from neural_coherence._readers.examples.memory import list_objects
from neural_coherence._readers.examples.paths import MAX_FILES, as_paths, list_paths
from neural_coherence._readers.examples.preprocessing import Preprocessing

# An iterable may never end, so reading stops at whichever of these comes first.
MAX_STREAMED = 10_000
MAX_STREAMED_BYTES = 2 << 30


def read_examples(
    given: object,
    preprocessing: Preprocessing,
    *,
    role: str,
    limit: int | None = None,
    skip_unreadable: bool = False,
) -> Examples:
    """Decode `given`, or a fixed sample of `limit` examples spread over it.

    `role` names the argument in messages. With `skip_unreadable`, a damaged example is named in the
    notes and left out. The global random generators are seeded meanwhile and restored afterwards.
    """
    try:
        with seeded(), SpooledTemporaryFile(frozen.MEMORY_BYTES) as file:
            found = find_examples(given, preprocessing.text_column)
            return _Reading(Freezer(file), preprocessing, role, skip_unreadable).read(found, limit)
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


class _Reading:
    """The state of one call of `read_examples`."""

    def __init__(self, freezer: Freezer, preprocessing: Preprocessing, role: str, skips: bool) -> None:
        self._freezer, self._preprocessing, self._role, self._skips = freezer, preprocessing, role, skips
        self._notes = Notes()
        self._labels: list[Label | None] = []
        self._skipped: list[str] = []

    def read(self, found: Listing | Stream, limit: int | None) -> Examples:
        if isinstance(found, Listing):
            return self._read_listing(found, limit)
        examples = self._read_stream(found, at_least=limit or 1)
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

    def _read_stream(self, stream: Stream, at_least: int) -> Examples:
        total = 0
        for item in stream:
            if total >= at_least and (total >= MAX_STREAMED or self._freezer.size > MAX_STREAMED_BYTES):
                self._notes.say(f"Only the first {total:,} {self._role} examples of the iterable were read.")
                break
            self._add(partial(lambda item: item, item), f"example {total}")
            total += 1
        return self._finish(total)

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
        return as_tensors(self._preprocessing.apply(raw, self._notes)), label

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
            self._notes.say(f"The {self._role} labels are not used: some are missing or of another kind.")
        classes = sorted({label for label in labels if is_labelled and isinstance(label, str)})
        return Examples(
            labels if is_labelled else None,
            tuple(classes),
            total,
            self._notes.sentences(self._role),
            *self._freezer.finish(),
            self._preprocessing.padding_id,
        )


@contextmanager
def seeded() -> Iterator[None]:
    """Make random augmentation repeat, without disturbing a training run that shares the generators."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed every GPU as well
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
