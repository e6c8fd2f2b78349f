"""Which sets have been through the user's `preprocess` already, as a validation loader often has."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, Subset

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.arrays import ArrayRow
from neural_coherence._examples.items import IDS, as_tensors, is_array_input, split_item
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.preprocessing import Preprocessing
from neural_coherence._surroundings import seeded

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


def is_prepared(
    role: str, heads: Mapping[str, Sequence[object]], other: str, preprocessing: Preprocessing
) -> bool:
    """Whether the arrays of `role` look like what `preprocess` makes of `other`, and not like its input."""
    own, theirs = (
        [split_item(item, preprocessing.text_column)[0] for item in heads[k]] for k in (role, other)
    )
    if not (own and theirs and is_array_input(own[0])):
        return False
    wanted = _look(theirs, preprocessing)
    if wanted is None:
        return False
    as_given, processed = wanted.gap(_look(own, None)), wanted.gap(_look(own, preprocessing))
    if as_given == math.inf:
        return False
    if not (
        is_array_input(theirs[0]) or isinstance(theirs[0], ArrayRow)
    ):  # the function is for images or text
        return not (as_given > FAR and as_given > CLEAR * processed)
    if processed > max(FAR, CLEAR * as_given):
        return True
    if processed > max(FAR / 2, DOUBTFUL * as_given):
        raise CoherenceError(
            f"The {role} examples may have been through preprocess already: as they are, they look more "
            f"like the preprocessed {other} examples. Prepare both yourself, and leave out preprocess."
        )
    return False


def is_transformed_by(function: object, given: object) -> bool:
    """Whether a dataset, perhaps inside a loader or a subset, runs this very function itself."""
    if isinstance(given, DataLoader | Subset):
        return is_transformed_by(function, given.dataset)
    return isinstance(given, Dataset) and getattr(given, "transform", None) is function


def _look(inputs: Sequence[object], preprocessing: Preprocessing | None) -> _Look | None:
    """None if they cannot be taken in this way. The reading proper says why."""
    with suppress(Exception), seeded():
        rows = [as_tensors(preprocessing.apply(one, NoteLog()) if preprocessing else one) for one in inputs]
        mains = [row[IDS] if IDS in row else max(row.values(), key=torch.numel) for row in rows]
        if mains[0].ndim == 1 and mains[0].dtype in (torch.int32, torch.int64):
            return _Look(None, 0, 1)
        values = torch.cat([one.flatten() for one in mains]).double()
        form = mains[0].shape, mains[0].is_floating_point()
        return _Look(form, values.mean().item(), values.std(correction=0).item())
    return None
