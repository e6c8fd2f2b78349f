"""The examples that a contestant is shown. They come from a pool that shares no row with the test set."""

import zlib
from collections.abc import Iterator

import torch
from torch import Tensor

from ..checkpoints.plan import Run, Target
from .plan import IMAGENET

MIXES = {"even": 0.0, "skewed": 0.7, "one-class": 1.0}  # the share that is set aside for one class
DOGS = range(151, 269)  # ImageNet's sample has one image a class, so its dogs stand in for one class


def draws(run: Run, target: Target, labels: Tensor, n: int, is_rival: bool) -> Iterator[tuple[str, Tensor]]:
    """Each draw's mix and rows, the same for every contestant. None where the pool is too small."""
    for mix, share in MIXES.items():
        for index in range(_count(run, target, mix, n, is_rival)):
            seed = zlib.crc32(f"{run.name} {target.name} {mix} {n} {index}".encode())
            generator = torch.Generator().manual_seed(seed)
            rows = torch.randperm(len(labels), generator=generator)
            if share:
                chosen = torch.tensor(DOGS) if target.dataset == IMAGENET else labels[rows[:1]]
                same, wanted = torch.isin(labels[rows], chosen), round(share * n)
                rows = torch.cat([rows[same][:wanted], rows[~same][: n - wanted]])
            if len(rows) >= n:
                yield mix, rows[torch.randperm(n, generator=generator)]


def _count(run: Run, target: Target, mix: str, n: int, is_rival: bool) -> int:
    """Many scenarios with few draws. A draw with no shift is cheap unless it changes the model."""
    is_published = run.family == "published"
    if mix != "even" and n == 1:
        return 0
    if target.kind == "no-shift":
        if is_rival:
            return int(n == 5)
        return (5 if n <= 5 else 1) if is_published else (10 if n <= 20 else 2)
    if mix != "even":
        return int(n == 5 and not is_published and not is_rival)
    if is_published:
        return 2 if n == 5 else 1
    return {1: 2, 5: 4, 20: 2}.get(n, 1)
