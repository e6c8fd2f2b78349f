"""The results as Markdown. Every target of every seed counts equally."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .contest import RULES, Contest
from .plan import SHARES

STEADY = 0.75


def summary(contests: Sequence[Contest]) -> str:
    def row(rule: str) -> list[str]:
        regrets = [contest.regrets(rule) for contest in contests]
        by_seed = _means(contests, lambda one: one.workspace.study.seed, lambda one: one.regrets(rule).mean())
        return [
            rule,
            str(contests[0].trainings(rule)),
            f"{np.mean([one.mean() for one in regrets]):.2f}",
            ", ".join(f"{value:.2f}" for value in by_seed.values()),
            f"{np.mean([(one == 0).mean() for one in regrets]):.0%}",
            f"{np.mean([(one <= 1).mean() for one in regrets]):.0%}",
        ]

    header = ["rule", "trainings", "regret", "by seed", "best found", "within 1 point"]
    return _markdown(header, map(row, RULES))


def by_target(contests: Sequence[Contest]) -> str:
    """The paper's Table 3: target accuracy, and in brackets how often the best dataset was found."""

    def row(rule: str) -> list[str]:
        reached = _means(contests, lambda one: one.target, lambda one: one.accuracies(rule).mean())
        found = _means(contests, lambda one: one.target, lambda one: (one.regrets(rule) == 0).mean())
        return [rule, *(f"{reached[target]:.1f} ({found[target]:.0%})" for target in reached)]

    return _markdown(["rule", *dict.fromkeys(one.target for one in contests)], map(row, RULES))


def stability(contests: Sequence[Contest]) -> str:
    """Does the default's stability tell its good picks from its bad ones?"""
    steady = np.array([pick.stability >= STEADY for one in contests for pick in one.selections("auto")])
    regrets = np.concatenate([one.regrets("auto") for one in contests])
    rows = [
        [
            name,
            f"{chosen.mean():.0%}",
            f"{regrets[chosen].mean():.2f}",
            f"{(regrets[chosen] == 0).mean():.0%}",
        ]
        for name, chosen in ((f"at least {STEADY}", steady), (f"under {STEADY}", ~steady))
        if chosen.any()
    ]
    return _markdown(["stability", "draws", "regret", "best found"], rows)


def mixing(contests: Sequence[Contest]) -> str:
    """The estimated share against full trainings on the line, interpolated between its five points."""
    grid = np.array([0, *SHARES, 1])
    lines = [contest.line() for contest in contests]
    choices: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "the estimate": lambda estimates: estimates,
        "the pick alone": lambda estimates: np.ones(1),
        "half and half": lambda estimates: np.full(1, 0.5),
    }

    def row(name: str) -> list[str]:
        shares = [(choices[name](estimates), truth) for estimates, truth in lines]
        regret = np.mean([truth.max() - np.interp(share, grid, truth).mean() for share, truth in shares])
        error = np.mean([np.abs(share - grid[truth.argmax()]).mean() for share, truth in shares])
        return [name, f"{regret:.2f}", f"{error:.2f}"]

    return _markdown([f"share, on {len(lines)} lines", "regret", "distance from the best"], map(row, choices))


def _means(
    contests: Sequence[Contest], key: Callable[[Contest], object], value: Callable[[Contest], float]
) -> dict[object, float]:
    keys = dict.fromkeys(map(key, contests))
    return {each: float(np.mean([value(one) for one in contests if key(one) == each])) for each in keys}


def _markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
