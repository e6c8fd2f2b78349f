"""Which checkpoint a numbered score belongs to. Tables count epochs or steps, from 0 or from 1."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from math import gcd
from typing import Literal, get_args

from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.steps import Steps, candidate_steps, distinct
from neural_coherence._errors import CoherenceError

Unit = Literal["step", "epoch"]

_FIX = "Name the checkpoints in a column called checkpoint, or pass a list with one score a checkpoint."


def places_among(
    numbers: Collection[int], unit: Unit | None, series: Series, from_zero: bool, source: str
) -> dict[str, int]:
    """Each checkpoint's number as `source` counts. Empty if `numbers` are not about these checkpoints.

    With no `unit`, the numbers are in the run's own. `from_zero` says that the trainer is known to
    count from 0 in its logs.
    """
    stored_steps, stored_epochs, named_steps, named_epochs, counters = candidate_steps(series.files)
    steps = max(stored_steps, named_steps, key=distinct)
    epochs = max(stored_epochs, named_epochs, key=distinct)
    own, other = (epochs, steps) if unit == "epoch" else (steps, epochs)
    ordered: Steps = [*series.steps]
    unlabelled = [axis for axis in (ordered, counters) if distinct(axis) and axis != other]
    axis = ordered if unit is None else own if distinct(own) else next(iter(unlabelled), other)
    uses = Counter(axis)
    paths = (str(one.path) for one in series.files)
    places = {path: n for path, n in zip(paths, axis, strict=True) if n is not None and uses[n] == 1}
    rows, files = set(numbers), set(places.values())
    if not rows or not files:
        return {}

    shift = next((by for by in (0, 1, -1) if rows == {n + by for n in files}), None)
    if shift is None and axis is other:
        counted = "steps" if unit == "epoch" else "epochs"
        raise CoherenceError(f"{source} counts {unit}s, but the checkpoints count {counted}. {_FIX}")
    if shift is None and axis == steps:
        # Lightning logs a validation one step before the step of its checkpoint.
        is_early = {n - 1 for n in files} <= rows and not files <= rows
        shift = -1 if is_early and (from_zero or max(rows) < max(files)) else 0
    if shift is None and (shift := _epoch_shift(rows, files, from_zero)) is None:
        raise CoherenceError(
            f"{source} counts from {min(rows)} to {max(rows)} and the checkpoints from {min(files)} to "
            f"{max(files)}, so one may start at 0 and the other at 1. {_FIX}"
        )
    fits = _fits(rows, {n + shift for n in files}, same_unit=axis == own)
    return {path: n + shift for path, n in places.items()} if fits else {}


def places_in_any_unit(
    numbers: Collection[int], series: Series, from_zero: bool, source: str
) -> dict[str, int]:
    """For a log that calls whatever it counts a step: in the unit in which most checkpoints have a row."""
    if not (rows := set(numbers)):
        return {}
    found, refusals = [], []
    for unit in (None, *get_args(Unit)):
        try:
            found.append(places_among(rows, unit, series, from_zero, source))
        except CoherenceError as error:
            refusals.append(error)
    fitting = (places for places in found if _is_in_unit(rows, {*places.values()}))
    best = max(fitting, key=lambda places: len(rows & {*places.values()}), default={})
    # A row at the last batch of every epoch, and a checkpoint for each.
    ends, first = sorted(rows), series.steps[0]
    gaps = {after - before for before, after in pairwise(ends)}
    is_each_epoch = first <= 1 and list(series.steps) == list(range(first, first + len(ends)))
    if is_each_epoch and len(gaps) == 1 and min(gaps) > 1 and min(gaps) - ends[0] in (0, 1):
        return {str(one.path): end for one, end in zip(series.files, ends, strict=True)}
    if refusals and 2 * len(rows & {*best.values()}) <= len(best):
        raise refusals[0]
    return best


def _is_in_unit(rows: set[int], files: set[int]) -> bool:
    """A count of batches passes through every epoch's number, and goes on far beyond."""
    first = min(rows)
    is_sparse = gcd(*(row - first for row in rows)) != 1 and 2 * len(rows & files) > len(files)
    return bool(files) and (is_sparse or max(rows) <= 2 * max(files) + 1)


def _epoch_shift(rows: set[int], files: set[int], from_zero: bool) -> int | None:
    """How far the rows count ahead of the files, by where both start and end. None if that is open."""
    ends = max(rows) - max(files)
    if ends == 0:
        return 0
    if min(rows) == 1 and 2 in rows and (from_zero or 0 in files):
        return 1 if ends == 1 else None
    if 0 in rows:
        return None if not from_zero and 0 not in files and (ends == -1 or min(files) == 1) else 0
    # The last few checkpoints, or every k-th, end where the training ends. The best few need not.
    is_regular = len(files) > 1 and gcd(*(n - min(files) for n in files)) * (len(files) - 1) == (
        max(files) - min(files)
    )
    return None if ends == 1 and is_regular and gcd(*files) == 1 and min(rows) != min(files) else 0


def _fits(rows: set[int], files: set[int], same_unit: bool) -> bool:
    """Numbers in another unit meet a few checkpoints by chance, and neither span them nor fall among them."""
    (first, last), (oldest, newest) = ((min(numbers), max(numbers)) for numbers in (rows, files))
    if rows == set(range(first, first + len(files))) and first <= 1 and newest > last + 1:
        return False  # they count the checkpoints
    spanned = sum(first <= n <= last for n in files)
    among = sum(oldest <= n <= newest for n in rows)
    return 2 * len(rows & files) > min(len(rows), len(files)) or (
        2 * spanned >= len(files) and (same_unit or among > 1)
    )
