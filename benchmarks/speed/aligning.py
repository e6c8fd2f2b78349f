"""Diagnosing and aligning, over one bare forward pass of the source examples that they read."""

from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_map

import neural_coherence as nc

from ..checkpoints.networks import call
from .cases import CASES
from .timing import in_turns

COLUMNS = ("model", "bare pass, s", "diagnose, 5 examples", "align, 5 examples", "align, 64 or more")
SOURCE, BATCH = 256, 8


def row(name: str, folder: Path, device: str) -> tuple[object, ...]:
    case = CASES[name]
    torch.manual_seed(0)
    model, source = case.build().eval().to(device), case.examples(SOURCE)

    def shifted(count: int) -> object:
        """Brighter images, or text of few words."""
        return tree_map(lambda x: x + 1 if x.is_floating_point() else x % 100, case.examples(count))

    def bare() -> None:
        with torch.no_grad():
            for start in range(0, SOURCE, BATCH):
                call(model, tree_map(lambda x, start=start: x[start : start + BATCH].to(device), source))

    works = ((nc.diagnose, 5), (nc.align, 5), (nc.align, 64))
    ours = (partial(work, model, source=source, target=shifted(count)) for work, count in works)
    forward, *times = in_turns(1, bare, *ours)[:, 0]
    return name, f"{forward:.3g}", *(f"{one / forward:.2f}" for one in times)
