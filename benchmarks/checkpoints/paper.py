"""The paper's rule where it should do best: on long runs that overfit, and in few-shot learning.

    python -m benchmarks.checkpoints.paper DATA CACHE [--split test] [--publish docs]

Trains and measures what the cache lacks. Stop it at any time: it resumes.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import neural_coherence as nc

from . import plan, replay, tables, trials
from .diagnosed import diagnosed_draws
from .examining import scenarios_of
from .summary import Scenario, Where, figures
from .workspace import Workspace

Runs = Sequence[Workspace]

RULES = ("paper", "paper-unweighted", "abe", "auto")
CONTESTANTS = ("oracle", *RULES, "last", "halfway", "random")
SWITCH = "abe where the target is nothing like the source"
DRAWS = 50
FALL = 3  # points, from the peak to the end


def contest(workspace: Workspace) -> trials.Results:
    results, drawn = {}, diagnosed_draws(workspace, DRAWS, [workspace.trajectories.source_best])
    for target in workspace.run.targets:
        truth, runs = workspace.truth[target.name], drawn[target.name]
        picked = {
            rule: [truth[nc.select_checkpoint(run, rule, head=target.head).index] for run in runs]
            for rule in RULES
        }
        results[target.name] = picked | {
            SWITCH: [picked["abe" if _is_foreign(run) else "auto"][i] for i, run in enumerate(runs)],
            "oracle": [max(truth)],
            "source-val": [truth[runs[0].source_best]],
            "last": truth[-1:],
            "halfway": [truth[runs[0].source_best // 2]],  # an earlier pick that reads no target example
            "random": truth,
        }
    return results


def peak_and_fall(accuracies: Sequence[float]) -> tuple[float, float]:
    """Where the mean over a tenth of the run is highest, in per cent of the run, and its fall to the end."""
    width = max(1, len(accuracies) // 10)
    smooth = np.convolve(accuracies, np.ones(width) / width, "valid")
    return 100 * (smooth.argmax() + (width + 1) / 2) / len(accuracies), smooth.max() - smooth[-1]


def all_tables(long_runs: Runs, short_runs: Runs, few_shot_runs: Runs) -> dict[str, str]:
    long, short, few_shot = (
        [one for workspace in runs for one in scenarios_of(workspace, [contest])]
        for runs in (long_runs, short_runs, few_shot_runs)
    )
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
        "short": (short, settings | {"no shift": tables.of_kind("no-shift")}),
        "few-shot": (few_shot, learning | tables.by_scenario(learning)),
        "sources": (few_shot, _by("source", few_shot)),
    }
    return {
        "peaks": _peaks(long_runs),
        "switch": _switch({"long": long, "short": short}),
        **{
            name: tables.gains(chosen, CONTESTANTS, where, tables.with_interval)
            for name, (chosen, where) in columns.items()
        },
    }


def _is_foreign(run: nc.Trajectories) -> bool:
    return run.diagnosis is not None and run.diagnosis.kind == "foreign"


def _switch(groups: dict[str, list[Scenario]]) -> str:
    """Its gain over `auto`, which therefore stands in for source validation."""

    def over_auto(one: Scenario) -> Scenario:
        return replace(one, accuracies=one.accuracies | {"source-val": [np.mean(one.accuracies["auto"])]})

    found = (figures(map(over_auto, group), SWITCH, tables.zero_shot) for group in groups.values())
    return tables.markdown(["zero-shot, over auto", *groups], [[SWITCH, *map(tables.with_interval, found)]])


def _by(field: str, scenarios: Sequence[Scenario]) -> dict[str, Where]:
    """The shifted scenarios, by a field of their runs."""
    return {
        value: lambda one, value=value: one.is_shifted and getattr(one.run, field) == value
        for value in sorted({getattr(one.run, field) for one in scenarios})
    }


def _fall(scenario: Scenario) -> float:
    return peak_and_fall(scenario.accuracies["random"])[1]


def _peaks(workspaces: Runs) -> str:
    rows = []
    for workspace in workspaces:
        run, truth = workspace.run, workspace.truth
        shifted = [target.name for target in run.targets if target.kind != "no-shift"]
        peaks, falls = np.transpose([peak_and_fall(truth[name]) for name in shifted])
        source = f"{100 * (workspace.trajectories.source_best + 1) / run.checkpoints:.0f}%"
        cells = (source, f"{np.median(peaks):.0f}%", f"{falls.mean():.1f}", f"{falls.max():.1f}")
        rows.append([f"{run.source}, {run.network.split('.')[0]}, {run.schedule}", run.flaw, *cells])
    header = ["run", "flaw", "source validation's pick", "targets' median peak", "mean fall", "largest fall"]
    return tables.markdown(header, rows)


def main() -> None:
    parser = replay.parser(__doc__)
    parser.add_argument("--publish", type=Path, help="the docs folder, to update the results")
    arguments = parser.parse_args()
    found = all_tables(
        *(replay.workspaces(arguments, runs()) for runs in (plan.long, plan.short, plan.few_shot))
    )
    print("", *found.values(), sep="\n\n")
    if arguments.publish:
        tables.publish(found, arguments.publish / "results" / "paper.md")


if __name__ == "__main__":
    main()
