"""Peak memory of a sweep, at the usual size and at ten times the checkpoints and examples. Linux only."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

import neural_coherence as nc

from ..checkpoints.networks import call
from .cases import CASES, SOURCE, TARGET, save_checkpoints

COLUMNS = ("model", "weights", "one batch", "allowed", "usual", "10x checkpoints", "10x examples")
CHECKPOINTS = 3


def row(name: str, folder: Path, device: str) -> tuple[object, ...]:
    """In MB above a process that holds the model and the examples."""
    model = CASES[name].build()
    weights = sum(tensor.nbytes for tensor in model.state_dict().values()) / 1e6
    paths = save_checkpoints(model, folder, 10 * CHECKPOINTS, optimiser=False)
    trials = ([], 1), (paths[:CHECKPOINTS], 1), (paths, 1), (paths[:CHECKPOINTS], 10)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        batch, *sweeps = (pool.submit(_peak, name, *trial, device).result() for trial in trials)
    return name, *(f"{size:.0f}" for size in (weights, batch, 2.5 * weights + batch, *sweeps))


def _peak(name: str, paths: list[Path], scale: int, device: str) -> float:
    """Of a sweep; without paths, of a bare forward pass on the source examples."""
    case = CASES[name]
    model, source, target = case.build().eval(), case.examples(scale * SOURCE), case.examples(scale * TARGET)
    sweep = nc.measure  # imported before the base is taken
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    base = _megabytes("VmRSS")
    if paths:
        scores = range(1, len(paths) + 1)
        sweep(
            model,
            paths,
            source=source,
            target=target,
            source_score=scores,
            max_source=scale * SOURCE,
            device=device,
        )
    else:
        torch.no_grad()(call)(model, source)
    return _megabytes("VmHWM") - base


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
