"""Time both sides in one process, in turns, and print the ratios.

python -m benchmarks.speed [MODEL ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
from torch import nn

import neural_coherence as nc

from ..checkpoints import networks
from . import baseline

SOURCE, TARGET = 16, 5  # what a sweep takes of a validation split, and the usual target


def _bert() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    return BertForSequenceClassification(BertConfig())


def _images(size: int, count: int) -> torch.Tensor:
    return torch.randn(count, 3, size, size)


def _tokens(count: int) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(30_000, (count, 128)), "attention_mask": torch.ones(count, 128).long()}


# name: the model, its examples, checkpoints in a sweep, rounds of timing
CASES = {
    "small-resnet": (partial(networks.SMALL["resnet"], 10), partial(_images, 32), 100, 5),
    "small-vit": (partial(networks.SMALL["vit"], 10), partial(_images, 32), 100, 5),
    "resnet-50": (partial(timm.create_model, "resnet50"), partial(_images, 224), 8, 2),
    "vit-b": (partial(timm.create_model, "vit_base_patch16_224"), partial(_images, 224), 6, 1),
    "bert-base": (_bert, _tokens, 6, 1),
    "convnext-l": (partial(timm.create_model, "convnext_large"), partial(_images, 224), 4, 1),
}


def in_turns(rounds: int, *works: Callable[[], object]) -> np.ndarray:
    """Seconds, [work, round]."""
    return np.array([[_seconds(work) for work in works] for _ in range(rounds)]).T


def time_case(name: str, folder: Path) -> str:
    build, examples, count, rounds = CASES[name]
    torch.manual_seed(0)
    model, source, target = build().eval(), examples(SOURCE), examples(TARGET)
    recorder = nc.Recorder(model, source=source, target=target)

    @torch.no_grad()
    def bare() -> None:
        networks.call(model, source)
        networks.call(model, target)

    record, forward = in_turns(max(3, count // 2), partial(recorder.record, 0, 1.0), bare)
    paths = _save_checkpoints(model, folder, count)
    ours = partial(nc.measure, model, paths, source=source, target=target, source_score=range(1, count + 1))
    loop, full, narrow = in_turns(
        rounds,
        partial(baseline.sweep, model, paths, (source, target)),
        lambda: nc.select_checkpoint(ours()).index,
        lambda: nc.select_checkpoint(ours(only_for="auto")).index,
    )
    ratios = (f"{median(ratio):.2f}" for ratio in (record / forward, loop / full, loop / narrow))
    return f"| {name} | {len(recorder.layers)} | {count} | {median(loop):.3g} | {' | '.join(ratios)} |"


def time_selecting(folder: Path) -> str:
    generator = np.random.default_rng(0)
    source, target = generator.random((2, 300, 400, 4))
    run = nc.Trajectories.from_moments(
        steps=range(300), source=source, target=target, source_score=range(1, 301)
    )
    run.save(stored := folder / "large.ncoh")
    command = partial(subprocess.run, check=True, capture_output=True)
    calls = {
        f"`select_checkpoint`, {rule}": partial(nc.select_checkpoint, run, rule)
        for rule in ("auto", "paper", "abe")
    }
    calls["`ncoh --help`"] = partial(command, [sys.executable, "-m", "neural_coherence", "--help"])
    calls["`ncoh select` on the stored result"] = partial(
        command, [sys.executable, "-m", "neural_coherence", "select", stored]
    )
    rows = (
        f"| {name} | {1000 * median(_seconds(call) for _ in range(5)):.0f} |" for name, call in calls.items()
    )
    return "\n".join(["| 300 checkpoints x 400 layers | ms |", "|---|--:|", *rows])


def _save_checkpoints(model: nn.Module, folder: Path, count: int) -> list[Path]:
    """With Adam's two tensors for each parameter, as trainers save them."""
    adam = [[parameter.data.clone() for parameter in model.parameters()] for _ in range(2)]
    for step in range(count):
        next(model.parameters()).data *= 1.001
        torch.save({"model": model.state_dict(), "optimizer": {"state": adam}}, folder / f"step-{step:03}.pt")
    return sorted(folder.glob("*.pt"))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().models
    print("| model | layers | checkpoints | baseline, s | taps over a bare pass | full sweep | select |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            print(time_case(name, Path(folder)), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        print(f"\n{time_selecting(Path(folder))}")


if __name__ == "__main__":
    main()
