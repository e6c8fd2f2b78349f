"""For the benchmarks that replay the measured runs in a cache."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..data import Catalog
from . import plan
from .workspace import Workspace

RESAMPLES = 2000


def parser(docstring: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the benchmark's datasets")
    parser.add_argument("cache", type=Path, help="the folder of its trained and measured runs")
    parser.add_argument("--split", choices=("development", "test"), default="development")
    return parser


def workspaces(arguments: argparse.Namespace, runs: Iterable[plan.Run]) -> list[Workspace]:
    catalog = Catalog(arguments.data)
    return [Workspace(run, catalog, arguments.cache) for run in runs if run.split == arguments.split]


def measured_runs(arguments: argparse.Namespace) -> list[Workspace]:
    found = [one for one in workspaces(arguments, plan.standard()) if (one.folder / "pools.json").exists()]
    if not found:
        raise SystemExit(
            f"{arguments.cache} holds no measured {arguments.split} run. Run the benchmark first."
        )
    return found


def interval(by_run: np.ndarray) -> np.ndarray:
    """[2, ...]: the 95% interval of the mean, from resampling the runs."""
    resampled = np.random.default_rng(0).choice(by_run, (RESAMPLES, len(by_run))).mean(1)
    return np.percentile(resampled, [2.5, 97.5], 0)
