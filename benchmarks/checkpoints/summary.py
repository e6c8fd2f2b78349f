"""From each draw's accuracy to gains, intervals and regrets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .plan import Run, Target

RESAMPLES = 5000


@dataclass(frozen=True)
class Scenario:
    """One run and one target."""

    run: Run
    target: Target
    peaks_early: bool  # the paper's scenario A: the target's best checkpoint comes before the source's
    accuracies: dict[str, list[float]]  # by contestant, one for each draw

    @property
    def is_shifted(self) -> bool:
        return self.target.kind != "no-shift"

    def gain(self, contestant: str) -> float:
        return float(np.mean(self.accuracies[contestant])) - self.accuracies["source-val"][0]

    def regrets(self, contestant: str) -> np.ndarray:
        return self.accuracies["oracle"][0] - np.array(self.accuracies[contestant])


Where = Callable[[Scenario], bool]


@dataclass(frozen=True)
class Figures:
    """In points of target accuracy. Every scenario counts the same."""

    gain: float  # over source validation
    low: float
    high: float  # the 95% interval of the gain, from resampling whole runs
    regret: float
    worst_regret: float  # the 95th percentile over scenarios and draws


def interval(runs: Sequence[str], gains: ArrayLike, weights: np.ndarray | None = None) -> np.ndarray:
    """The 95% interval of the mean gain, from resampling whole runs."""
    owners = np.unique(runs, return_inverse=True)[1]
    weights = np.ones(len(owners)) if weights is None else weights
    totals, counts = np.bincount(owners, weights * gains), np.bincount(owners, weights)
    resampled = np.random.default_rng(0).integers(len(totals), size=(RESAMPLES, len(totals)))
    return np.percentile(totals[resampled].sum(1) / counts[resampled].sum(1), [2.5, 97.5])


def figures(scenarios: Iterable[Scenario], contestant: str, where: Where) -> Figures | None:
    chosen = [one for one in scenarios if where(one) and contestant in one.accuracies]
    if not chosen:
        return None
    gains = np.array([one.gain(contestant) for one in chosen])
    low, high = interval([one.run.name for one in chosen], gains)
    regrets = [one.regrets(contestant) for one in chosen]
    weights = np.concatenate([np.full(len(draws), 1 / len(draws)) for draws in regrets])
    pooled = np.concatenate(regrets)
    worst = np.percentile(pooled, 95, weights=weights, method="inverted_cdf")
    return Figures(gains.mean(), low, high, np.average(pooled, weights=weights), worst)
