"""The benchmark's Markdown tables. Every scenario, a run with one target, counts the same."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..checkpoints.summary import interval
from . import corruptions, networks
from .trials import Trial

Where = Callable[[Trial], bool]
Figure = Callable[[list[Trial]], str]
COSTLY = 5  # points; the shift test should see a shift that costs as much


def _drawn(mix: str, *kinds: str) -> Where:
    return lambda trial: trial.mix == mix and trial.target.kind in kinds


SHIFTS = _drawn("even", "natural", "corruption")
NO_SHIFT = {
    "no shift": _drawn("even", "no-shift"),
    "no shift, skewed": _drawn("skewed", "no-shift"),
    "no shift, one class": _drawn("one-class", "no-shift"),
}
SETTINGS = {
    "all shifts": SHIFTS,
    "natural": _drawn("even", "natural"),
    "corruption": _drawn("even", "corruption"),
    "corruption of a kind never tuned on": lambda trial: (
        SHIFTS(trial) and trial.target.corruption in corruptions.HELD_OUT | corruptions.AUDIO
    ),
    **NO_SHIFT,
    "shift, skewed": _drawn("skewed", "natural", "corruption"),
    "shift, one class": _drawn("one-class", "natural", "corruption"),
}


def all_tables(trials: Sequence[Trial]) -> dict[str, str]:
    """By title. Gains are points over source validation's checkpoint, with 95% intervals by run."""
    names, sizes = dict.fromkeys(one.contestant for one in trials), sorted({one.n for one in trials})
    ours = {f"n = {n}": _of(trials, "ship", n) for n in sizes}
    gains = {name: (where, mean_gain) for name, where in SETTINGS.items()} | {
        "shifted draws that lose over 2": (SHIFTS, share_of(lambda trial: round(trial.gain, 6) < -2)),
        "worst shifted draw": (SHIFTS, _worst),
        "worst shifted draw with uneven classes": (
            lambda trial: trial.target.kind != "no-shift" and trial.mix != "even",
            _worst,
        ),
        "worst draw with no shift": (lambda trial: trial.target.kind == "no-shift", _worst),
        "shifted scenarios / draws": (SHIFTS, lambda some: f"{len(set(_scenarios(some)))} / {len(some)}"),
    }
    kinds = {
        name: (lambda trial, name=name, group=group: SHIFTS(trial) and group(trial.run) == name, mean_gain)
        for group in (networks.kind, lambda run: run.family)
        for name in sorted({group(trial.run) for trial in trials})
    }
    alarms = share_of(lambda trial: trial.shifted)
    costly = {f"shifts that cost {COSTLY} or more": lambda trial: SHIFTS(trial) and trial.cost >= COSTLY}
    tests = {name: (where, alarms) for name, where in (costly | NO_SHIFT).items()}
    tables = {
        f"Contestants at n = {n}": table_of(gains | kinds, {name: _of(trials, name, n) for name in names})
        for n in (5, 100)
    }
    tables["`ship` by the number of examples"] = table_of(gains | kinds, ours)
    tables["Draws in which `ship` sees a shift"] = table_of(tests, ours)
    return {title: table for title, table in tables.items() if table}


def _of(trials: Sequence[Trial], contestant: str, n: int) -> list[Trial]:
    return [trial for trial in trials if (trial.contestant, trial.n) == (contestant, n)]


def table_of(rows: dict[str, tuple[Where, Figure]], columns: dict[str, list[Trial]]) -> str:
    columns = {name: trials for name, trials in columns.items() if trials}
    lines = []
    for name, (where, figure) in rows.items():
        chosen = [list(filter(where, trials)) for trials in columns.values()]
        if any(chosen):
            lines.append([name, *(figure(some) if some else "" for some in chosen)])
    heading = [["", *columns], ["---", *["--:"] * len(columns)]]
    return "\n".join(f"| {' | '.join(line)} |" for line in heading + lines) if lines else ""


def _scenarios(trials: Iterable[Trial]) -> list[tuple[str, str]]:
    return [(trial.run.name, trial.target.name) for trial in trials]


def weights_of(trials: list[Trial]) -> np.ndarray:
    scenarios = _scenarios(trials)
    draws = Counter(scenarios)
    return np.array([1 / draws[scenario] for scenario in scenarios])


def mean_gain(trials: list[Trial]) -> str:
    gains, weights = [trial.gain for trial in trials], weights_of(trials)
    low, high = interval([trial.run.name for trial in trials], gains, weights)
    return f"{np.average(gains, weights=weights):+.2f} ({low:+.1f} to {high:+.1f})"


def share_of(counts: Where) -> Figure:
    return lambda trials: f"{np.average([counts(trial) for trial in trials], weights=weights_of(trials)):.1%}"


def _worst(trials: list[Trial]) -> str:
    return f"{min(trial.gain for trial in trials):+.1f}"
