"""What early stopping saves and what it costs, for each patience.

    python -m benchmarks.checkpoints.stopping DATA CACHE [--split test]

Replays the runs that the cache already holds, as a Recorder would have seen them. It trains nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import neural_coherence as nc
from neural_coherence._training.history import waited

from . import replay
from .trials import SHOWN, draws, unlabelled
from .workspace import Workspace

PATIENCES = (1, 2, 3, 4, 5, 6, 8, 10)
DRAWS = 5


@dataclass(frozen=True)
class Trade:
    """Means over runs, each the mean over its targets and draws."""

    patience: int
    saved: float  # per cent of the training steps
    lost: float  # points of target accuracy, against the same rule on the whole run
    lost_interval: tuple[float, float]  # 95%, from resampling the runs


def trades(
    workspaces: Iterable[Workspace], method: str = "auto", patiences: Sequence[int] = PATIENCES
) -> list[Trade]:
    by_run = np.array([np.mean(list(_trials(one, method, patiences)), 0) for one in workspaces])
    saved, lost = by_run.mean(0).T
    intervals = map(tuple, replay.interval(by_run[..., 1]).T.tolist())
    return [Trade(*row) for row in zip(patiences, saved.tolist(), lost.tolist(), intervals, strict=True)]


def table(rows: Iterable[Trade]) -> str:
    lines = ["| patience | training saved | accuracy lost, points | 95% interval |", "|--:|--:|--:|--:|"]
    for row in rows:
        low, high = row.lost_interval
        lines.append(f"| {row.patience} | {row.saved:.0f}% | {row.lost:.2f} | {low:.2f} to {high:.2f} |")
    return "\n".join(lines)


def _trials(workspace: Workspace, method: str, patiences: Sequence[int]) -> Iterator[np.ndarray]:
    """[patience, (saved, lost)] for each target and each draw of its examples."""
    steps = [int(path.stem.removeprefix("step-")) for path in workspace.checkpoints]
    for target in workspace.run.targets:
        accuracy = dict(zip(steps, workspace.truth[target.name], strict=True))
        for run in map(unlabelled, draws(workspace, target, SHOWN, DRAWS)):
            later = (
                nc.select_checkpoint(run.until(end), method, head=target.head) for end in range(1, len(run))
            )
            picks = [int(run.steps[0]), *(choice.step for choice in later)]
            stops = [_stop(picks, patience) for patience in patiences]
            saved = 100 * (1 - run.steps[stops] / steps[-1])
            yield np.stack([saved, [accuracy[picks[-1]] - accuracy[picks[stop]] for stop in stops]], -1)


def _stop(picks: Sequence[int], patience: int) -> int:
    """The index of the last checkpoint that would have been trained."""
    return next((end for end in range(len(picks)) if waited(picks[: end + 1]) >= patience), len(picks) - 1)


def main() -> None:
    parser = replay.parser(__doc__)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    workspaces = replay.measured_runs(arguments)
    print(f"{len(workspaces)} {arguments.split} runs, method {arguments.method}\n")
    print(table(trades(workspaces, arguments.method)))


if __name__ == "__main__":
    main()
