"""Train what is missing, then print the tables."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import cyclopts

from ..data import Catalog
from . import figures, plan, tables
from .contest import RULES, TOURNAMENTS, Contest
from .workspace import Workspace, workspace_of

Part = Literal["development", "table", "held-out", "omniglot", "figures", "mixing"]


def main(
    *parts: Part,
    data: Path,
    cache: Path = Path("~/.cache/ncoh-benchmark-data"),
    out: Path = Path("docs/figures"),
) -> None:
    """Which dataset to pre-train on: the paper's Table 3, Fig. 5 and Fig. 6.

    Args:
        parts: What to run; by default all.
        data: The folder of Parquet files, or of a hub.json that names them.
        cache: Where trained weights and accuracies are kept, so that a run resumes.
        out: Where the figures go.
    """

    @functools.cache
    def workspace(study: plan.Study) -> Workspace:
        return workspace_of(study, Catalog(data), cache.expanduser())

    def contests(studies: Sequence[plan.Study]) -> list[Contest]:
        return [Contest(workspace(study), target) for study in studies for target in study.datasets]

    for part in parts or get_args(Part):
        match part:
            case "development":
                found = contests(plan.DEVELOPMENT)
                _show("Development", tables.summary(found), tables.nearness({"images": found}))
            case "table":
                found, rules = contests(plan.REPORTED), (*RULES, *TOURNAMENTS)
                _show(
                    "Table 3",
                    tables.summary(found, rules),
                    tables.by_target(found, rules),
                    tables.stability(found),
                )
            case "held-out":
                families = {family: contests(studies) for family, studies in plan.HELD_OUT.items()}
                steadiness = tables.stability([one for some in families.values() for one in some])
                _show("Held out", tables.by_family(families), tables.nearness(families), steadiness)
            case "mixing":
                for rule in ("auto", "nearest"):
                    _show(f"Mixing, {rule}", tables.mixing(contests(plan.MIXING), rule))
            case "omniglot":
                first = workspace(plan.REPORTED[0])
                accuracy = first.truth({"omniglot": 1}, "omniglot", plan.OMNIGLOT_STEPS, tasks=1000)
                _show("MAML on Omniglot", f"{accuracy:.1f}% after {plan.OMNIGLOT_STEPS} steps, on 1000 tasks")
            case "figures":
                found = contests(plan.REPORTED)
                out.mkdir(parents=True, exist_ok=True)
                figures.source_against_target(found, out / "data-source-validation.png")
                line = next(contest for contest in found if contest.target == figures.TARGET)
                figures.along_a_line(line, out / "data-mixture-line.png")


def _show(title: str, *blocks: str) -> None:
    print(f"## {title}", *blocks, sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
