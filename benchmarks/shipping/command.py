"""What the commands of the shipping and the diagnosing benchmark share."""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path

from ..data import Catalog
from . import plan


def parser_of(documentation: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=documentation.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the datasets")
    parser.add_argument("--split", choices=("development", "test"), default="development")
    parser.add_argument("--cache", type=Path, default=user_cache_path("ncoh-benchmark") / "shipping")
    parser.add_argument("--workers", type=int, default=2, help="runs at once, on one thread each")
    return parser


def trials_of(examine: Callable[..., list[Any]], arguments: argparse.Namespace) -> list[Any]:
    runs = plan.runs(arguments.split)[::-1]  # the slowest first, so that the workers end together
    work = partial(examine, catalog=Catalog(arguments.data), folder=arguments.cache)
    with ProcessPoolExecutor(arguments.workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        return [trial for found in pool.map(work, runs) for trial in found]


def show(tables: dict[str, str]) -> None:
    for title, table in tables.items():
        print(f"### {title}\n\n{table}\n")
