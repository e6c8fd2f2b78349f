"""What recording once an epoch adds to the fine-tuning runs.

    python -m benchmarks.checkpoints.overhead DATA

Training steps and records take turns in one process, and are timed in CPU seconds on one thread, so
that other load on the machine matters little. Time spent waiting for the disk is not counted.
"""

import argparse
import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import neural_coherence as nc

from ..data import Catalog
from . import networks, plan
from .splits import Splits
from .training import train

STEPS, WARM_UP = 7, 2
SHOWN = 5
LONG_HISTORY = 300


@dataclass(frozen=True)
class Cost:
    examples: int  # in an epoch
    epoch: float
    record: float  # measuring, picking, storing the result and keeping the weights

    @property
    def share(self) -> float:
        return self.record / self.epoch


def cost_of(splits: Splits) -> Cost:
    run, data, steps, records = splits.run, splits.train(), [], []
    with tempfile.TemporaryDirectory() as folder:
        model, recorder = _recorded(splits, folder)
        resumed = time.process_time()

        def after_step(*_: object) -> None:
            nonlocal resumed
            steps.append(time.process_time() - resumed)
            records.append(_time_record(recorder, len(steps)))
            resumed = time.process_time()

        with register_optimizer_step_post_hook(after_step):
            train(replace(run, steps=STEPS, checkpoints=1), model, data, Path(folder))
    epoch = median(steps[WARM_UP:]) * math.ceil(len(data) / run.batch)
    return Cost(len(data), epoch, median(records[WARM_UP:]))


def growth_of(splits: Splits) -> tuple[float, float]:
    """The seconds that a record takes early in a long history, and at its end."""
    with tempfile.TemporaryDirectory() as folder:
        _, recorder = _recorded(splits, folder)
        seconds = [_time_record(recorder, step) for step in range(LONG_HISTORY)]
    return median(seconds[:10]), median(seconds[-10:])


def _recorded(splits: Splits, folder: str) -> tuple[nn.Module, nc.Recorder]:
    source, target = splits.validation, splits.pool(splits.run.targets[0])[:SHOWN]
    model = networks.build(splits.run, classes=int(source.labels.max()) + 1)
    return model, nc.Recorder(
        model, source=source.inputs, target=target.inputs, folder=folder, diagnose=False
    )


def _time_record(recorder: nc.Recorder, step: int) -> float:
    start = time.process_time()
    recorder.record(step, source_score=1 - 1 / (step + 2))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the benchmark's datasets")
    catalog = Catalog(parser.parse_args().data)
    torch.set_num_threads(1)
    runs = [run for run in plan.standard() if run.family == "fine-tune"]
    print("| run | examples an epoch | epoch, s | record, s | added |\n|---|--:|--:|--:|--:|")
    costs = []
    for run in runs:
        costs.append(cost := cost_of(Splits(catalog, run)))
        cells = f"{cost.examples:,} | {cost.epoch:.1f} | {cost.record:.3f} | {cost.share:.2%}"
        print(f"| {run.name} | {cells} |", flush=True)
    shares = [cost.share for cost in costs]
    print(f"\nAdded: median {median(shares):.2%}, at most {max(shares):.2%}.")
    small = next(run for run in runs if run.network == plan.MOBILENET)
    early, late = growth_of(Splits(catalog, small))
    print(f"A record of {small.name}: {early:.3f} s at first, {late:.3f} s after {LONG_HISTORY}.")


if __name__ == "__main__":
    main()
