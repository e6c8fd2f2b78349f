"""Train, measure and judge the runs of one split. Stop it at any time: it resumes.

python -m benchmarks.tasks DATA [--split test] [--publish docs]
"""

import argparse
import re
from functools import partial
from pathlib import Path

import torch
from platformdirs import user_cache_path

from ..data import Catalog
from . import plan, shifts, tables, trials
from .workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the datasets")
    parser.add_argument("--split", choices=("development", "test"), default="development")
    parser.add_argument("--cache", type=Path, default=user_cache_path("ncoh-benchmark") / "tasks")
    parser.add_argument("--task", nargs="+", help="only these")
    parser.add_argument("--publish", type=Path, help="the docs folder, to update the results")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    scenarios, outcomes = [], {}
    for run in plan.RUNS:
        if run.split == arguments.split and run.task in (arguments.task or [run.task]):
            workspace = Workspace(run, Catalog(arguments.data), arguments.cache)
            scenarios += trials.scenarios(workspace)
            if run.task in plan.IMAGE_TASKS:
                outcomes[run] = workspace.kept("shifts", partial(shifts.outcomes, workspace))
            print(f"done: {run.name}", flush=True)
    for name, table in tables.all_tables(scenarios, outcomes).items():
        print(f"\n{table}")
        if arguments.publish:
            page = arguments.publish / "results" / "tasks.md"
            marked = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
            page.write_text(re.sub(marked, rf"\g<1>{table}\n\2", page.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
