"""The examples that a reading would use, in memory and still raw, for a machine without their files."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from PIL.Image import Image
from torch import Tensor

from neural_coherence._examples.columns import opened
from neural_coherence._examples.items import split_item
from neural_coherence._examples.listing import (
    MAX_STREAMED,
    MAX_STREAMED_BYTES,
    Listing,
    UnreadableError,
    reservoir_slot,
    spread,
)
from neural_coherence._examples.read import find_examples
from neural_coherence._surroundings import seeded


def gathered(given: object, limit: int, classes: tuple[str, ...], text_column: str | None) -> object:
    """Stands for `given` in `read_examples` with this limit. A stream has no positions, so it stays."""
    items: dict[int, object] = {}
    with seeded():
        found = find_examples(given, text_column)
        if not isinstance(found, Listing):
            return given
        for position in spread(found.total, limit):
            try:
                item = found.fetch(position)
                raw, label = split_item(item, text_column)
                image = opened(raw)
                items[position] = _detached(item if image is raw else (image, label))
            except (UnreadableError, OSError) as error:
                items[position] = UnreadableError(str(error))
    names = {position: found.name(position) for position in items}

    def fetch(position: int) -> object:
        if isinstance(item := items[position], UnreadableError):
            raise item
        return item

    return replace(found, fetch=fetch, name=names.__getitem__, classes=classes)


def sample_stream(items: Iterator[object], limit: int) -> list[object]:
    """At most `limit` items in their order, from all of the iterable that a reading would go through."""
    kept, draw = list(enumerate(islice(items, limit))), random.Random(0)
    most = min(MAX_STREAMED, MAX_STREAMED_BYTES // max(1, _size(kept[:1])))
    for position, item in zip(range(limit, most), items, strict=False):
        if (slot := reservoir_slot(position, limit, draw)) is not None:
            kept[slot] = position, item
    return [item for _, item in sorted(kept, key=lambda pair: pair[0])]


def _size(item: object) -> int:
    if isinstance(item, Mapping | list | tuple):
        return sum(map(_size, item.values() if isinstance(item, Mapping) else item))
    return 3 * item.width * item.height if isinstance(item, Image) else getattr(item, "nbytes", 0)


def _detached(item: object) -> object:
    """A row of a tensor would take the whole tensor along, and an image its file."""
    if isinstance(item, Tensor):
        return item.detach().to("cpu", copy=True)
    if isinstance(item, Image):
        return item.copy()
    if isinstance(item, Mapping):
        return {key: _detached(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return (tuple if isinstance(item, tuple) else list)(map(_detached, item))
    return item
