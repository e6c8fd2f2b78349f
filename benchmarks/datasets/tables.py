"""The results as Markdown. Every target of every seed counts equally."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from .contest import NOISE, RULES, Contest
from .plan import SHARES

STEADY = 0.75
NEARNESS_DRAWS = 5


def summary(contests: Sequence[Contest], rules: Sequence[str] = RULES) -> str:
    def row(rule: str) -> list[str]:
        regrets = [contest.regrets(rule) for contest in contests]
        by_seed = _means(contests, lambda one: one.workspace.study.seed, lambda one: one.regrets(rule).mean())
        return [
            rule,
            f"{np.mean([one.mean() for one in regrets]):.2f}",
            ", ".join(f"{value:.2f}" for value in by_seed.values()),
            f"{np.mean([(one == 0).mean() for one in regrets]):.0%}",
            f"{np.mean([(one <= 1).mean() for one in regrets]):.0%}",
        ]

    return _markdown(["rule", "regret", "by seed", "best found", "within 1 point"], map(row, rules))


def by_family(families: Mapping[str, Sequence[Contest]]) -> str:
    """Regrets on whole and on cut candidates. In their mean, each of those columns counts equally."""
    columns = {
        f"{family}, {'cut' if cut else 'whole'}": [one for one in contests if one.workspace.study.cut == cut]
        for family, contests in families.items()
        for cut in (False, True)
    }

    def row(rule: str) -> list[str]:
        means = [np.mean([one.regrets(rule).mean() for one in some]) for some in columns.values()]
        return [rule, *(f"{value:.2f}" for value in (*means, np.mean(means)))]

    return _markdown(["rule", *columns, "mean"], map(row, RULES))


def nearness(families: Mapping[str, Sequence[Contest]]) -> str:
    """How often no candidate is called near, on the first draws of each contest."""

    def share(contests: Sequence[Contest], rule: str, kind: str) -> str:
        said = [
            one.select(
                rule, NOISE if kind == NOISE else one.target, draw, one.names + [one.target] * (kind == "own")
            ).near
            for one in contests
            for draw in one.draws[:NEARNESS_DRAWS]
        ]
        return f"{said.count(False) / len(said):.0%}"

    kinds = {
        "own": "its own dataset is a candidate",
        "other": "only other datasets are",
        NOISE: "it is noise",
    }
    rows = (
        [family, rule, *(share(contests, rule, kind) for kind in kinds)]
        for family, contests in families.items()
        for rule in ("auto", "nearest")
    )
    return _markdown(["family", "rule", *kinds.values()], rows)


def by_target(contests: Sequence[Contest], rules: Sequence[str]) -> str:
    """The paper's Table 3: target accuracy, and in brackets how often the best dataset was found."""

    def row(rule: str) -> list[str]:
        reached = _means(contests, lambda one: one.target, lambda one: one.accuracies(rule).mean())
        found = _means(contests, lambda one: one.target, lambda one: (one.regrets(rule) == 0).mean())
        return [rule, *(f"{reached[target]:.1f} ({found[target]:.0%})" for target in reached)]

    return _markdown(["rule", *dict.fromkeys(one.target for one in contests)], map(row, ("oracle", *rules)))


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


def mixing(contests: Sequence[Contest], rule: str) -> str:
    """The estimated share against full trainings on the line, interpolated between its five points."""
    grid = np.array([0, *SHARES, 1])
    lines = [contest.line(rule) for contest in contests]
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
