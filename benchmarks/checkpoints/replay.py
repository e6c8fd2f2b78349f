"""For the benchmarks that train nothing, and use the runs which the cache already holds."""

import argparse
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


def measured_runs(arguments: argparse.Namespace) -> list[Workspace]:
    cache, split, catalog = arguments.cache, arguments.split, Catalog(arguments.data)
    runs = [
        run for run in plan.standard() if run.split == split and (cache / run.name / "pools.json").exists()
    ]
    if not runs:
        raise SystemExit(f"{cache} holds no measured {split} run. Run the benchmark first.")
    return [Workspace(run, catalog, cache) for run in runs]


def interval(by_run: np.ndarray) -> np.ndarray:
    """[2, ...]: the 95% interval of the mean, from resampling the runs."""
    resampled = np.random.default_rng(0).choice(by_run, (RESAMPLES, len(by_run))).mean(1)
    return np.percentile(resampled, [2.5, 97.5], 0)
