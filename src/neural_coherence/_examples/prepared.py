"""Which sets have been through the user's `preprocess` already, as a validation loader often has."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple, cast

import torch
from torch.utils.data import DataLoader, Dataset, Subset

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import ID_TYPES, IDS, ArrayRow, as_tensors, is_array_input, split_item
from neural_coherence._examples.listing import Listing, NoteLog, Stream, spread
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._examples.read import blaming, find_examples
from neural_coherence._results.trajectories import SOURCE
from neural_coherence._surroundings import seeded

PEEKED = 16  # examples of each set that show whether it is preprocessed
FAR = 1.0  # a gap between two sets that a shift seldom makes, and preprocessing often does
CLEAR, DOUBTFUL = 4, 2  # how many times smaller a gap must be to settle the matter, or to raise it


class _Look(NamedTuple):
    """A few examples in brief."""

    shape: object  # of their float values; None for token ids
    mean: float
    std: float

    def gap(self, other: "_Look | None") -> float:
        if other is None or self.shape != other.shape:
            return math.inf
        low, high = sorted((self.std + 1e-12, other.std + 1e-12))
        return abs(self.mean - other.mean) / math.sqrt(low * high) + math.log(high / low)


def peek(given: object, text_column: str | None, role: str) -> tuple[list[object], object]:
    """A few raw items, and what to read in the place of `given`, which a look may use up."""
    head: list[object] = []
    with blaming(role):
        found = find_examples(given, text_column)
        if not isinstance(found, Listing):
            head += islice(found, PEEKED)
            rest = chain(head, found)
            return head, rest if isinstance(given, Iterator) else _Resumed(rest, given, text_column)
        for position in spread(found.total, PEEKED):
            with suppress(Exception):  # the reading proper names a bad example
                head.append(found.fetch(position))
        return head, found


class _Resumed:
    """Goes on after a look, since an iterable may not start again. Any further pass is a fresh one."""

    def __init__(self, rest: Stream, given: object, text_column: str | None) -> None:
        self._passes = chain([rest], map(find_examples, repeat(given), repeat(text_column)))

    def __iter__(self) -> Stream:
        return cast(Stream, next(self._passes))


def prepared_roles(
    sets: Mapping[str, object], heads: Mapping[str, Sequence[object]], preprocessing: Preprocessing
) -> set[str]:
    """`heads` are a few items of each of `sets`, from `peek`."""
    known = {role for role, given in sets.items() if _is_transformed_by(preprocessing.function, given)}
    judged = partial(_is_prepared, heads=heads, preprocessing=preprocessing)
    targets = [role for role in sets if role != SOURCE and role not in known]
    # Each set is held against one that is raw: the source, unless a target shows it to be prepared.
    raw = next((role for role in targets if SOURCE in known or judged(SOURCE, role)), SOURCE)
    return known | {role for role in sets if role != raw and judged(role, raw)}


def _is_prepared(
    role: str, other: str, heads: Mapping[str, Sequence[object]], preprocessing: Preprocessing
) -> bool:
    """Whether the arrays of `role` look like what `preprocess` makes of `other`, and not like its input."""
    column = preprocessing.text_column
    own, theirs = ([split_item(item, column)[0] for item in heads[one]] for one in (role, other))
    if not (own and theirs and is_array_input(own[0])):
        return False
    wanted = _look(theirs, preprocessing)
    if wanted is None:
        return False
    as_given, processed = wanted.gap(_look(own, None)), wanted.gap(_look(own, preprocessing))
    if as_given == math.inf:
        return False
    if not (is_array_input(theirs[0]) or isinstance(theirs[0], ArrayRow)):  # it takes images or text
        return not (as_given > FAR and as_given > CLEAR * processed)
    if processed > max(FAR, CLEAR * as_given):
        return True
    if processed > max(FAR / 2, DOUBTFUL * as_given):
        raise CoherenceError(
            f"The {role} examples may have been through preprocess already: as they are, they look more "
            f"like the preprocessed {other} examples. Prepare both yourself, and leave out preprocess."
        )
    return False


def _is_transformed_by(function: object, given: object) -> bool:
    """Whether a dataset, perhaps inside a loader or a subset, runs this very function itself."""
    if isinstance(given, DataLoader | Subset):
        return _is_transformed_by(function, given.dataset)
    return isinstance(given, Dataset) and getattr(given, "transform", None) is function


def _look(inputs: Sequence[object], preprocessing: Preprocessing | None) -> _Look | None:
    """None if they cannot be taken in this way. The reading proper says why."""
    with suppress(Exception), seeded():
        rows = [as_tensors(preprocessing.apply(one, NoteLog()) if preprocessing else one) for one in inputs]
        mains = [row[IDS] if IDS in row else max(row.values(), key=torch.numel) for row in rows]
        if mains[0].ndim == 1 and mains[0].dtype in ID_TYPES:
            return _Look(None, 0, 1)
        values = torch.cat([one.flatten() for one in mains]).double()
        form = mains[0].shape, mains[0].is_floating_point()
        return _Look(form, values.mean().item(), values.std(correction=0).item())
    return None
