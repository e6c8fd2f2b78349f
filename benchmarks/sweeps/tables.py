"""The benchmark's Markdown tables. Every scenario, a sweep with one target, counts the same."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from ..checkpoints.summary import interval
from .draws import COUNTS
from .trials import Trial

Where = Callable[[Trial], bool]
LARGE_LOSS = 5  # points


def shifted(mix: str) -> Where:
    return lambda trial: trial.mix == mix and not trial.target.startswith("no-shift")


def unshifted(mix: str) -> Where:
    return lambda trial: trial.mix == mix and trial.target.startswith("no-shift")


def contestants(trials: Sequence[Trial]) -> str:
    names = dict.fromkeys(name for trial in trials for name in trial.gains)
    return _table(trials, {name: (shifted("even"), name, _gain_and_interval) for name in names})


def settings(trials: Sequence[Trial]) -> str:
    """Of `auto` without labels."""
    even = shifted("even")
    rows = {
        name: (lambda trial, name=name: even(trial) and trial.sweep == name, "auto", _gain)
        for name in dict.fromkeys(trial.sweep for trial in trials)
    }
    rows |= {f"shift, {mix}": (shifted(mix), "auto", _gain) for mix in ("skewed", "one-class")}
    rows |= {f"no shift, {mix}": (unshifted(mix), "auto", _gain) for mix in ("even", "skewed", "one-class")}
    rows[f"shifted draws that lose over {LARGE_LOSS}"] = (even, "auto", _large_losses)
    rows["worst shifted draw"] = (even, "auto", lambda gains: f"{min(map(min, gains.values())):+.1f}")
    return _table(trials, rows)


def _table(trials: Sequence[Trial], rows: dict[str, tuple[Where, str, Callable]]) -> str:
    lines = ["| | " + " | ".join(f"n = {n}" for n in COUNTS) + " |", "|---|" + "--:|" * len(COUNTS)]
    for title, (where, contestant, figure) in rows.items():
        gains = {n: defaultdict(list) for n in COUNTS}
        for trial in (one for one in trials if where(one) and contestant in one.gains):
            gains[trial.n][trial.sweep, trial.target].append(trial.gains[contestant])
        lines.append(
            f"| {title} | " + " | ".join(figure(one) if one else "" for one in gains.values()) + " |"
        )
    return "\n".join(lines)


def _gain(gains: dict[tuple[str, str], list[float]]) -> str:
    return f"{np.mean([np.mean(one) for one in gains.values()]):+.2f}"


def _gain_and_interval(gains: dict[tuple[str, str], list[float]]) -> str:
    """95%, from resampling whole sweeps."""
    low, high = interval([sweep for sweep, _ in gains], [np.mean(one) for one in gains.values()])
    return f"{_gain(gains)} ({low:.1f} to {high:.1f})"


def _large_losses(gains: dict[tuple[str, str], list[float]]) -> str:
    return f"{np.mean([np.mean(np.less(one, -LARGE_LOSS)) for one in gains.values()]):.1%}"
