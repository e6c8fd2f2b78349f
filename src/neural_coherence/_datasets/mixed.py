"""A weighted mixture of datasets, for the training function."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from torch.utils.data import Dataset

from neural_coherence._errors import CoherenceError
from neural_coherence._rules.datasets.mixtures import Mixture


class Indexable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class MixedDataset(Dataset[Any]):
    """Examples of several datasets in exact shares, whatever their sizes, and already shuffled.

    No example comes again before all the others of its dataset have come.

    Args:
        datasets: All the candidates by name, also those that this mixture does not use.
        weights: The mixture that the training function was given.
        length: By default that of the largest dataset, so that every mixture trains equally long.
        classes: Each dataset's number of classes, if they do not share their labels. The labels of
            `(input, label)` items are then shifted apart, in the same way for every mixture.

    Raises:
        CoherenceError: A dataset of the mixture is missing or empty, or a weight is negative.

    Example:
        >>> loader = DataLoader(nc.MixedDataset(candidates, {"photos": 0.25, "sketches": 0.75}), 64)
    """

    def __init__(
        self,
        datasets: Mapping[str, Indexable],
        weights: Mapping[str, float],
        length: int | None = None,
        *,
        classes: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        shares = Mixture.of(weights).weights
        for name in shares:
            if name not in datasets or not len(datasets[name]):
                raise CoherenceError(f"The mixture needs the dataset {name!r}, which is missing or empty.")
            if classes is not None and name not in classes:
                raise CoherenceError(f"classes has no entry for {name!r}.")
        length = max(map(len, datasets.values())) if length is None else length
        if length < 1:
            raise CoherenceError(f"length must be at least 1, not {length}.")
        self._datasets = [datasets[name] for name in shares]
        # Each dataset's labels follow those of the datasets before it in the alphabet.
        self._offsets = classes and [sum(classes[one] for one in classes if one < name) for name in shares]
        generator = np.random.default_rng(seed)
        counts = np.diff(np.rint(np.cumsum([0, *shares.values()]) * length).astype(int))
        self._origins = generator.permutation(np.repeat(np.arange(len(shares)), counts))
        self._rows = np.empty(length, dtype=int)
        for origin, (dataset, count) in enumerate(zip(self._datasets, counts, strict=True)):
            passes = [generator.permutation(len(dataset)) for _ in range(count // len(dataset) + 1)]
            self._rows[self._origins == origin] = np.concatenate(passes)[:count]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        origin = self._origins[index]
        item = self._datasets[origin][int(self._rows[index])]
        if not self._offsets:
            return item
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise CoherenceError(f"With classes, an item must be (input, label), not {type(item).__name__}.")
        return item[0], int(item[1]) + self._offsets[origin]
