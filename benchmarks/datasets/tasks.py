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
SMALLEST, FEWEST_A_CLASS = 150, 8  # examples of a dataset that is cut
OMNIGLOT_BACKGROUND = 964


class Classes:
    """Images [n, 3, 28, 28] in 0..1, from which tasks are drawn; or inputs made of `raw` text or sound."""

    def __init__(self, images: Tensor, labels: Tensor, raw: Sequence[object] = ()) -> None:
        self.images, self.labels, self.raw = images, labels, raw
        self._rows = [np.flatnonzero(labels == label) for label in labels.unique()]

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, rows: Sequence[int]) -> "Classes":
        return Classes(self.images[rows], self.labels[rows], self.raw and [self.raw[row] for row in rows])

    def cut(self, generator: np.random.Generator) -> "Classes":
        """A random number of examples and of classes, each uniform on a log scale."""

        def between(least: int, most: int) -> int:
            return round(np.exp(generator.uniform(np.log(min(least, most)), np.log(most))))

        size = between(min(SMALLEST, len(self) // 4), len(self))
        classes = len(self._rows)
        if not self.raw:  # a classifier needs all its classes
            classes = between(WAYS, min(classes, size // FEWEST_A_CLASS))
        chosen = generator.permutation(len(self._rows))[:classes]
        return self.at(
            sorted(row for label in chosen for row in self._rows[label][: size // classes].tolist())
        )

    def task(self, queries: int, generator: np.random.Generator) -> Tensor:
        """[1 + queries, WAYS, 3, 28, 28]: the support set, then the queries. Column i is class i."""
        chosen = generator.choice(len(self._rows), WAYS, replace=False)
        rows = [generator.choice(self._rows[label], 1 + queries, replace=False) for label in chosen]
        return self.images[np.stack(rows, 1)]


@dataclass(frozen=True)
class FewShot:
    train: Classes
    held_out: Classes  # other classes than `train`, where there are enough of them
    pool: Tensor  # images of the held-out classes that are in no task
    raw_pool: Sequence[object] = ()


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
    """Omniglot and Mini-ImageNet keep their usual splits. Others hold out 30% of their classes, or 5.

    One with too few classes for that is split by example.
    """
    if name == "mini_imagenet":
        return split(_read(catalog, f"{name}_train"), _read(catalog, f"{name}_test"))
    images, labels = _read(catalog, name)
    if len(labels.unique()) < 2 * WAYS:
        return split_rows(Classes(images, labels))
    if name == "omniglot":
        held = labels >= OMNIGLOT_BACKGROUND
    else:
        classes = np.random.default_rng(0).permutation(labels.unique().numpy())
        held = torch.isin(labels, torch.from_numpy(classes[: max(WAYS, round(0.3 * len(classes)))]))
    return split((images[~held], labels[~held]), (images[held], labels[held]))


def split(train: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]) -> FewShot:
    images, labels = held_out
    return FewShot(Classes(*train), Classes(images[POOL:], labels[POOL:]), images[:POOL])


def split_rows(whole: Classes) -> FewShot:
    """40% are held out, and up to a third of those are the pool."""
    held = round(0.4 * len(whole))
    pool, held_out, train = map(whole.at, np.split(range(len(whole)), [min(POOL // 2, held // 3), held]))
    return FewShot(train, held_out, pool.images, pool.raw)


def _read(catalog: Catalog, name: str) -> tuple[Tensor, Tensor]:
    cells, labels = catalog.rows(name, range(40_000))
    return decode_images(cells, SIZE).contiguous(), labels
