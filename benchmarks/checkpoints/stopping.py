"""What early stopping saves and what it costs, for each patience.

    python -m benchmarks.checkpoints.stopping DATA CACHE [--split test] [--publish docs]

Replays long and short runs as a Recorder would have seen them. Trains and measures what the cache lacks.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import neural_coherence as nc
from neural_coherence._training.history import waited

from . import plan, replay, tables
from .diagnosed import diagnosed_draws
from .workspace import Workspace

PATIENCES = {100: (3, 6, 10, 15, 20, 30, 40), 20: (2, 4, 6, 8, 10)}  # by the records of a whole run
METHODS = ("auto", "source-val")
DRAWS = 5


def picks(workspace: Workspace, records: int) -> dict[str, dict[str, list[list[int]]]]:
    """{method: {target: [draw, record]}}: the record that is picked after each one."""
    kept = _recorded(workspace, records)
    scores = workspace.truth["accuracy"][kept]
    # A recorder tests for a shift whenever the source score is the best so far.
    bests = [int(np.argmax(scores[: end + 1])) for end in range(records)]
    drawn = diagnosed_draws(workspace, DRAWS, {range(workspace.run.checkpoints)[kept][one] for one in bests})

    def followed(run: nc.Trajectories, head: str) -> list[int]:
        run = _thinned(run, kept)
        return [0, *(nc.select_checkpoint(run.until(end), head=head).index for end in range(1, records))]

    targets = workspace.run.targets
    return {
        "auto": {one.name: [followed(run, one.head) for run in drawn[one.name]] for one in targets},
        "source-val": {one.name: [bests] for one in targets},
    }


def trade(workspace: Workspace, records: int, method: str, patience: int) -> np.ndarray:
    """Per cent of the training saved, and points lost to `auto` on the whole run. Means over the targets."""
    found, rows = workspace.picked(f"stopping-{records}", partial(picks, workspace, records)), []
    for target, draws in found[method].items():
        truth = np.array(workspace.truth[target][_recorded(workspace, records)])
        whole = truth[[one[-1] for one in found["auto"][target]]].mean()
        stops = np.array([stop(one, patience) for one in draws])
        stopped = truth[np.array(draws)[range(len(draws)), stops]].mean()
        rows.append((100 * (1 - (stops.mean() + 1) / records), whole - stopped))
    return np.mean(rows, 0)


def stop(picks: Sequence[int], patience: int) -> int:
    """The index of the last record that would have been trained."""
    return next((end for end in range(len(picks)) if waited(picks[: end + 1]) >= patience), len(picks) - 1)


def table(workspaces: Sequence[Workspace], records: int) -> str:
    def cells(method: str, patience: int) -> list[str]:
        saved, lost = np.transpose([trade(one, records, method, patience) for one in workspaces])
        low, high = replay.interval(lost)
        return [f"{saved.mean():.0f}%", f"{lost.mean():.2f} ({low:.2f} to {high:.2f})", f"{lost.max():.1f}"]

    rows = [
        [str(patience), *(cell for method in METHODS for cell in cells(method, patience))]
        for patience in PATIENCES[records]
    ]
    header = [what for method in METHODS for what in (f"`{method}` saves", "loses", "in the worst run")]
    return tables.markdown(["patience", *header], rows)


def _recorded(workspace: Workspace, records: int) -> slice:
    every = workspace.run.checkpoints // records
    return slice(every - 1, None, every)


def _thinned(run: nc.Trajectories, kept: slice) -> nc.Trajectories:
    listed = {
        name: getattr(run, name)[kept] for name in ("steps", "paths", "digests", "stamps", "source_score")
    }
    targets = {name: domain.at(kept) for name, domain in run.target_domains.items()}
    return replace(run, **listed, source_domain=run.source_domain.at(kept), target_domains=targets)


def main() -> None:
    parser = replay.parser(__doc__)
    parser.add_argument("--publish", type=Path, help="the docs folder, to update the results")
    arguments = parser.parse_args()
    long, short = (replay.workspaces(arguments, runs) for runs in (plan.long(), plan.short()))
    found = {"long": table(long, 100), "thinned": table(long, 20), "short": table(short, 20)}
    print(*found.values(), sep="\n\n")
    if arguments.publish:
        tables.publish(found, arguments.publish / "results" / "stopping.md")


if __name__ == "__main__":
    main()
