"""Train, measure and judge the runs of one split. Stop it at any time: it resumes.

python -m benchmarks.checkpoints DATA [--split test] [--publish docs]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
from platformdirs import user_cache_path

from ..data import Catalog
from . import plan, plots, tables
from .examining import examine
from .summary import Scenario

PLANS = {"standard": plan.standard, "paper": plan.paper}


def publish(scenarios: list[Scenario], docs: Path) -> None:
    tables.publish(tables.all_tables(scenarios), docs / "results" / "checkpoints.md")
    plots.draw(scenarios, docs / "figures" / "checkpoints.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the datasets, or of their hub.json")
    parser.add_argument("--split", choices=("development", "test"), default="development")
    parser.add_argument("--plan", choices=PLANS, default="standard")
    parser.add_argument("--cache", type=Path, default=user_cache_path("ncoh-benchmark"))
    parser.add_argument("--workers", type=int, default=2, help="runs at once, on one thread each")
    parser.add_argument("--publish", type=Path, help="the docs folder, to update the results and its figure")
    arguments = parser.parse_args()
    runs = [run for run in PLANS[arguments.plan]() if run.split == arguments.split]
    work = partial(examine, catalog=Catalog(arguments.data), cache=arguments.cache)
    with ProcessPoolExecutor(arguments.workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        scenarios = [scenario for found in pool.map(work, runs) for scenario in found]
    print("", *tables.all_tables(scenarios).values(), sep="\n\n")
    if arguments.publish:
        publish(scenarios, arguments.publish)


if __name__ == "__main__":
    main()
