"""The paper's rule where it should do best: on long runs that overfit, and in few-shot learning.

    python -m benchmarks.checkpoints.paper DATA CACHE [--split test] [--publish docs]

Trains and measures what the cache lacks. Stop it at any time: it resumes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import neural_coherence as nc

from . import plan, replay, tables, trials
from .diagnosed import diagnosed_draws
from .examining import scenarios_of
from .summary import Scenario, Where
from .workspace import Workspace

RULES = ("paper", "paper-unweighted", "abe", "auto")
CONTESTANTS = ("oracle", *RULES, "last", "halfway", "random")
DRAWS = 50
FALL = 3  # points: more than the noise of a smoothed curve


def contest(workspace: Workspace) -> trials.Results:
    results, drawn = {}, diagnosed_draws(workspace, DRAWS, [workspace.trajectories.source_best])
    for target in workspace.run.targets:
        truth, runs = workspace.truth[target.name], drawn[target.name]
        results[target.name] = {
            "oracle": [max(truth)],
            "random": truth,
            "last": truth[-1:],
            "halfway": [truth[runs[0].source_best // 2]],  # an earlier pick that reads no target example
            "source-val": [truth[runs[0].source_best]],
            **{
                rule: [truth[nc.select_checkpoint(run, rule, head=target.head).index] for run in runs]
                for rule in RULES
            },
        }
    return results


def peak_and_fall(accuracies: Sequence[float]) -> tuple[float, float]:
    """Where the mean over a tenth of the run is highest, in per cent of the run, and its fall to the end."""
    width = max(1, len(accuracies) // 10)
    smooth = np.convolve(accuracies, np.ones(width) / width, "valid")
    return 100 * (smooth.argmax() + (width + 1) / 2) / len(accuracies), smooth.max() - smooth[-1]


def all_tables(workspaces: Sequence[Workspace]) -> dict[str, str]:
    scenarios = [one for workspace in workspaces for one in scenarios_of(workspace, [contest])]
    long, few_shot = ([one for one in scenarios if _is_few_shot(one.run) == which] for which in (False, True))
    overall: dict[str, Where] = {
        "all shifts": tables.shifted,
        f"those that fall by {FALL}": lambda one: one.is_shifted and _fall(one) >= FALL,
        "no shift": tables.of_kind("no-shift"),
    }
    settings = {"zero-shot": tables.zero_shot, "probe": tables.of_kind("probe")}
    learning = {"few-shot": tables.shifted}
    columns = {
        "long": (long, overall),
        "scenarios": (long, tables.by_scenario(settings)),
        "flaws": (long, _by("flaw", long)),
        "few-shot": (few_shot, learning | tables.by_scenario(learning)),
        "sources": (few_shot, _by("source", few_shot)),
    }
    return {
        "peaks": _peaks([one for one in workspaces if not _is_few_shot(one.run)]),
        **{
            name: tables.gains(chosen, CONTESTANTS, where, tables.with_interval)
            for name, (chosen, where) in columns.items()
        },
    }


def _is_few_shot(run: plan.Run) -> bool:
    return run.family == "few-shot"


def _by(field: str, scenarios: Sequence[Scenario]) -> dict[str, Where]:
    """The shifted scenarios, by a field of their runs."""
    return {
        value: lambda one, value=value: one.is_shifted and getattr(one.run, field) == value
        for value in sorted({getattr(one.run, field) for one in scenarios})
    }


def _fall(scenario: Scenario) -> float:
    return peak_and_fall(scenario.accuracies["random"])[1]


def _peaks(workspaces: Sequence[Workspace]) -> str:
    rows = []
    for workspace in workspaces:
        run, truth = workspace.run, workspace.truth
        shifted = [target.name for target in run.targets if target.kind != "no-shift"]
        peaks, falls = np.transpose([peak_and_fall(truth[name]) for name in shifted])
        source = f"{100 * (workspace.trajectories.source_best + 1) / run.checkpoints:.0f}%"
        figures = (source, f"{np.median(peaks):.0f}%", f"{falls.mean():.1f}", f"{falls.max():.1f}")
        rows.append([f"{run.source}, {run.network.split('.')[0]}, {run.schedule}", run.flaw, *figures])
    header = ["run", "flaw", "source validation's pick", "targets' median peak", "mean fall", "largest fall"]
    return tables.markdown(header, rows)


def main() -> None:
    parser = replay.parser(__doc__)
    parser.add_argument("--publish", type=Path, help="the docs folder, to update the results")
    arguments = parser.parse_args()
    found = all_tables(replay.workspaces(arguments, plan.long() + plan.few_shot()))
    print("", *found.values(), sep="\n\n")
    if arguments.publish:
        tables.publish(found, arguments.publish / "results" / "paper.md")


if __name__ == "__main__":
    main()
