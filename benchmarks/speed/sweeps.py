"""Taps against a bare forward pass, and sweeps against the hand-written loop."""

from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch.utils._pytree import tree_map

import neural_coherence as nc

from ..checkpoints.networks import call
from . import baseline
from .cases import CASES, SOURCE, TARGET, save_checkpoints
from .timing import in_turns

COLUMNS = ("model", "layers", "checkpoints", "baseline, s", "taps", "bare pass", "full sweep", "select")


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
    ours = partial(nc.measure, model, paths, **examples, source_score=range(1, count + 1))
    loop, full, narrow = in_turns(
        case.rounds,
        partial(baseline.sweep, model, paths, batches),
        lambda: nc.select_checkpoint(ours()).index,
        lambda: nc.select_checkpoint(ours(only_for="auto")).index,
    )
    ratios = record / forward, median(loop) / (count * forward), loop / full, loop / narrow
    return name, len(recorder.layers), count, f"{median(loop):.3g}", *(f"{median(one):.2f}" for one in ratios)
