"""Print the tables of docs/performance.md.

python -m benchmarks.speed {sweeps,aligning,memory,calls} [MODEL ...] [--device cuda]
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import aligning, calls, memory, sweeps
from .cases import CASES

TABLES = {"sweeps": sweeps, "aligning": aligning, "memory": memory, "calls": calls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    table = TABLES[arguments.table]
    _print(table.COLUMNS)
    print("|---|" + "--:|" * (len(table.COLUMNS) - 1))
    if table is calls:
        with tempfile.TemporaryDirectory() as folder:
            for row in calls.rows(Path(folder)):
                _print(row)
        return
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:  # one model's checkpoints at a time: they are large
            _print(table.row(name, Path(folder), arguments.device))


def _print(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
