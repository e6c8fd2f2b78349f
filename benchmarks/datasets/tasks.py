"""Datasets split by class, and the 5-way 1-shot tasks drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..data import Catalog, decode_images

SIZE, WAYS = 28, 5
POOL = 100
OMNIGLOT_BACKGROUND = 964


class Classes:
    """Images [n, 3, 28, 28] in 0..1, from which tasks are drawn."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images, labels
        self._rows = [np.flatnonzero(labels == label) for label in labels.unique()]

    def task(self, queries: int, generator: np.random.Generator) -> Tensor:
        """[1 + queries, WAYS, 3, 28, 28]: the support set, then the queries. Column i is class i."""
        chosen = generator.choice(len(self._rows), WAYS, replace=False)
        rows = [generator.choice(self._rows[label], 1 + queries, replace=False) for label in chosen]
        return self.images[np.stack(rows, 1)]


@dataclass(frozen=True)
class FewShot:
    train: Classes
    held_out: Classes  # other classes than `train`
    pool: Tensor  # images of the held-out classes that are in no task


def draw(
    mixture: Sequence[tuple[Classes, float]], count: int, queries: int, generator: np.random.Generator
) -> Tensor:
    """[count, 1 + queries, WAYS, 3, 28, 28]. Each task comes from one dataset, in the mixture's shares."""
    ends = np.cumsum([weight for _, weight in mixture])
    # Evenly spaced from a random start, so that even a small batch has the right shares.
    picks = np.searchsorted(ends, (generator.random() + np.arange(count)) / count * ends[-1], "right")
    return torch.stack([mixture[pick][0].task(queries, generator) for pick in picks])


@cache
def load(catalog: Catalog, name: str) -> FewShot:
    """Omniglot and Mini-ImageNet keep their usual splits. Others hold out 30% of their classes, or 5."""
    if name == "mini_imagenet":
        return split(_read(catalog, f"{name}_train"), _read(catalog, f"{name}_test"))
    images, labels = _read(catalog, name)
    if name == "omniglot":
        held = labels >= OMNIGLOT_BACKGROUND
    else:
        classes = np.random.default_rng(0).permutation(labels.unique().numpy())
        held = torch.isin(labels, torch.from_numpy(classes[: max(WAYS, round(0.3 * len(classes)))]))
    return split((images[~held], labels[~held]), (images[held], labels[held]))


def split(train: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]) -> FewShot:
    images, labels = held_out
    return FewShot(Classes(*train), Classes(images[POOL:], labels[POOL:]), images[:POOL])


def _read(catalog: Catalog, name: str) -> tuple[Tensor, Tensor]:
    cells, labels = catalog.rows(name, range(40_000))
    return decode_images(cells, SIZE).contiguous(), labels
