"""The examples that a rule is shown: rows of a pool that shares none with the test set."""

import zlib
from collections.abc import Iterator

import numpy as np

COUNTS = {5: 20, 20: 10, 100: 4}  # of random draws, by their size
MIXES = {"even": 0.0, "skewed": 0.7, "one-class": 1.0}  # the share that is set aside for one class


def draws(name: str, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each draw's mix and rows, the same for every run. A mix that the pool is too small for is left out."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    for mix, share in MIXES.items():
        for n, count in COUNTS.items():
            for _ in range(count // 2 if share else count):
                rows, wanted = generator.permutation(len(labels)), round(share * n)
                same = labels[rows] == labels[rows[0]]
                chosen = (
                    np.concatenate([rows[same][:wanted], rows[~same][: n - wanted]]) if share else rows[:n]
                )
                if len(chosen) == n:
                    yield mix, generator.permutation(chosen)
