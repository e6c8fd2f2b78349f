"""Taps against a bare forward pass, and sweeps against the hand-written loop."""

from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import torch
from torch.utils._pytree import tree_map

import neural_coherence as nc

from ..checkpoints.networks import call
from . import baseline
from .cases import CASES, SOURCE, TARGET, save_checkpoints
from .timing import in_turns

COLUMNS = (
    *("model", "layers", "checkpoints", "baseline, s", "taps", "bare pass"),
    *("full sweep", "select", "full sweep, float32", "select, float32"),
)


def row(name: str, folder: Path, device: str) -> tuple[object, ...]:
    case = CASES[name]
    torch.manual_seed(0)
    model, count = case.build().eval().to(device), case.checkpoints
    examples = {"source": case.examples(SOURCE), "target": case.examples(TARGET)}
    batches = tree_map(lambda tensor: tensor.to(device), list(examples.values()))
    recorder = nc.Recorder(model, **examples)
    bare = torch.no_grad()(lambda: [call(model, batch) for batch in batches])
    record, forward = in_turns(1 + max(3, count // 2), partial(recorder.record, 0, 1.0), bare)[:, 1:]
    paths = save_checkpoints(model, folder, count)

    def pick(precision: str, only_for: str | None) -> int:
        options = {"source_score": range(1, count + 1), "precision": precision, "only_for": only_for}
        return nc.select_checkpoint(nc.measure(model, paths, **examples, **options)).index

    picks = (partial(pick, *way) for way in product(("auto", "float32"), (None, "auto")))
    loop, *ours = in_turns(case.rounds, partial(baseline.sweep, model, paths, batches), *picks)
    ratios = record / forward, median(loop) / (count * forward), *(loop / one for one in ours)
    return name, len(recorder.layers), count, f"{median(loop):.3g}", *(f"{median(one):.2f}" for one in ratios)
