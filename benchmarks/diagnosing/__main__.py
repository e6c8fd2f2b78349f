"""Diagnose the shipping benchmark's models on their targets, and print the tables. It resumes.

python -m benchmarks.diagnosing DATA [--split test]
"""

from functools import partial

import numpy as np

from ..shipping import networks
from ..shipping.command import parser_of, show, trials_of
from ..shipping.tables import COSTLY, NO_SHIFT, SETTINGS, SHIFTS, mean_gain, share_of, table_of, weights_of
from .trials import DRAWS, REPEATING, Trial, examine


def all_tables(trials: list[Trial]) -> dict[str, str]:
    """By title. Every scenario, a run with one target, counts the same."""
    by_n = {f"n = {n}": [trial for trial in trials if trial.n == n] for n in DRAWS if n != REPEATING}
    picks = {f"n = {n}": [one for one in trials if one.n == n and one.gain is not None] for n in DRAWS}
    costly = {f"shifts that cost {COSTLY} or more": lambda trial: SHIFTS(trial) and trial.cost >= COSTLY}
    settings = SETTINGS | {
        kind: lambda trial, kind=kind: SHIFTS(trial) and networks.kind(trial.run) == kind
        for kind in sorted({networks.kind(trial.run) for trial in trials})
    }
    seen = share_of(lambda trial: trial.shifted)
    holds = share_of(lambda trial: trial.interval[0] <= trial.truth <= trial.interval[1])

    def mean(value, some: list[Trial]) -> str:
        return f"{np.average([value(trial) for trial in some], weights=weights_of(some)):.1f}"

    def error(name: str):
        return partial(mean, lambda trial: abs(trial.estimates[name] - trial.truth))

    def against_cot(some: list[Trial]) -> str:
        return f"{error('ours')(some)} ({error('rescaled COT')(some)})"

    def interval(some: list[Trial]) -> str:
        return f"{holds(some)} ({mean(lambda trial: np.ptp(trial.interval), some)})"

    def rows(wheres: dict, figure) -> dict:
        return {name: (where, figure) for name, where in wheres.items()}

    errors = {name: (SHIFTS, error(name)) for name in trials[0].estimates}
    return {
        "Draws in which a shift is seen": table_of(rows(costly | NO_SHIFT, seen), by_n),
        "Mean absolute error under shift, in points": table_of(errors, by_n),
        "Our error by setting (and rescaled COT's)": table_of(rows(settings, against_cot), by_n),
        "Draws in which the 90% interval holds (and its width)": table_of(rows(settings, interval), by_n),
        "`auto`'s gain over source validation (95% interval by run)": table_of(
            rows(SETTINGS, mean_gain), picks
        ),
    }


def main() -> None:
    show(all_tables(trials_of(examine, parser_of(__doc__).parse_args())))


if __name__ == "__main__":
    main()
