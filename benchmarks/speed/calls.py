"""Every other call and command, on a small result and on a large one."""

import runpy
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

import neural_coherence as nc

from .cases import SOURCE, TARGET, save_checkpoints
from .timing import in_turns

SIZES = {"20 x 20, ms": (20, 20, 10), "300 x 400, ms": (300, 400, 1000)}  # checkpoints, layers, classes
COLUMNS = ("checkpoints x layers", *SIZES)
RULES = (
    *("auto", "retention", "paper", "paper-unweighted", "abe", "source-val", "last"),
    *("entropy", "nuclear-norm", "rankme", "target-val", "nce", "parc", "logme"),
)
MODEL = """from torch import nn

def build():
    blocks = (part for _ in range({layers} // 2 - 1) for part in (nn.Linear(64, 64), nn.LayerNorm(64)))
    return nn.Sequential(*blocks, nn.Linear(64, 768), nn.Linear(768, {classes}))
"""


def rows(folder: Path) -> Iterator[tuple[object, ...]]:
    small, large = (_works(folder / str(size[0]), *size) for size in SIZES.values())
    for name in small:
        rounds = 1 if name.startswith("`ncoh measure") else 5
        times = [1000 * median(one) for one in in_turns(rounds, small[name], large[name])]
        yield name, *(f"{ms:,.0f}" if ms >= 10 else f"{ms:.1f}" for ms in times)


def _works(folder: Path, count: int, layers: int, classes: int) -> dict[str, Callable[[], object]]:
    (folder / "run").mkdir(parents=True)
    (folder / "model.py").write_text(MODEL.format(layers=layers, classes=classes))
    torch.manual_seed(0)
    model = runpy.run_path(str(folder / "model.py"))["build"]()
    paths, scores = (
        save_checkpoints(model, folder / "run", count, optimiser=False),
        np.linspace(0.5, 0.9, count),
    )
    source, target = torch.randn(SOURCE, 64), torch.randn(TARGET, 64)
    np.save(folder / "source.npy", source.numpy())
    np.save(folder / "target.npy", target.numpy())
    run = nc.measure(
        model, paths, source=source, target=(target, torch.arange(TARGET) % 3), source_score=scores
    )
    run.save(folder / "stored.ncoh")
    numbers = iter(range(100))

    def command(words: str) -> Callable[[], object]:
        arguments = [sys.executable, "-m", "neural_coherence", *words.split()]
        return partial(subprocess.run, arguments, cwd=folder, check=True, capture_output=True)

    measuring = "run --model model.py:build --source source.npy --target target.npy"
    return {
        **{f"`select_checkpoint`, {rule}": partial(nc.select_checkpoint, run, rule) for rule in RULES},
        "printing the pick, with its resampling": lambda: str(nc.select_checkpoint(run)),
        "`run.save`": lambda: run.save(folder / f"{next(numbers)}.ncoh"),
        "`nc.load`": partial(nc.load, folder / "stored.ncoh"),
        "`nc.average`": lambda: nc.average(
            nc.select_checkpoint(run), folder / f"{next(numbers)}.pt", model=model
        ),
        "`nc.report`": lambda: nc.report(run, folder / "report.html"),
        "`ncoh --help`": command("--help"),
        "`ncoh select STORED`": command("select stored.ncoh"),
        "`ncoh report STORED`": command("report stored.ncoh -o report.html"),
        "importing torch, as the commands below must": partial(
            subprocess.run, [sys.executable, "-c", "import torch"]
        ),
        "`ncoh inspect RUN`": command(f"inspect {measuring}"),
        "`ncoh measure RUN`": command(f"measure {measuring} -o measured.ncoh"),
        "`ncoh measure RUN`, when all is stored": command(f"measure {measuring} -o measured.ncoh"),
    }
