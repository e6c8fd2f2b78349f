"""How candidates are compared. Moments are [layer, 4], and a margin is positive if the first one wins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from neural_coherence._datasets.mixtures import LINE
from neural_coherence._methods.windows import correlations, slopes

Pair = tuple[str, str]

# Candidates that differ by less than this in a signature are not told apart by it.
LEAST_SCALE = 0.01
FLOOR = 1e-4  # a normalised layer's features sum to 0, and what is left of that sum is rounding error


@dataclass(frozen=True)
class Reading:
    """One model's moments, for like numbers of examples."""

    target: np.ndarray
    candidates: Mapping[str, np.ndarray]


class Evidence(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The candidates, sorted, so that the order in which they were given never matters."""

    def reading(self, name: str) -> Reading:
        """Of the model trained on this candidate alone."""

    def line(self, first: str, second: str) -> Mapping[float, Reading]:
        """Of the models trained on these two, by the first one's share, from 0 to 1."""


@dataclass(frozen=True)
class Scoring:
    """Scores each candidate from the unmixed models alone."""

    scores: Callable[[Evidence], np.ndarray]

    def mixtures(self, candidates: int, targets: int) -> int:
        return 0

    def rank(self, evidence: Evidence) -> tuple[list[str], list[Pair]]:
        """The ranking, and the comparisons behind it as (winner, loser)."""
        ranking = [evidence.names[index] for index in np.argsort(-self.scores(evidence), kind="stable")]
        return ranking, [(ranking[0], other) for other in ranking[1:]]

    def margins(self, evidence: Evidence, pairs: Sequence[Pair]) -> list[float]:
        scores = dict(zip(evidence.names, self.scores(evidence).tolist(), strict=True))
        return [scores[first] - scores[second] for first, second in pairs]


@dataclass(frozen=True)
class Tournament:
    """Eq. 6: each candidate in turn meets the winner so far, along the line of their mixtures."""

    coherence: Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # of shares, source and target

    def mixtures(self, candidates: int, targets: int) -> int:
        """At most. Targets share the first line, and may share others."""
        return len(LINE) * min(1 + targets * (candidates - 2), candidates * (candidates - 1) // 2)

    def rank(self, evidence: Evidence) -> tuple[list[str], list[Pair]]:
        winner, pairs = evidence.names[0], []
        for other in evidence.names[1:]:
            pair = (other, winner) if self._margin(evidence, other, winner) > 0 else (winner, other)
            winner = pair[0]
            pairs.append(pair)
        return [winner, *(loser for _, loser in reversed(pairs))], pairs

    def margins(self, evidence: Evidence, pairs: Sequence[Pair]) -> list[float]:
        return [self._margin(evidence, *pair) for pair in pairs]

    def _margin(self, evidence: Evidence, first: str, second: str) -> float:
        line = evidence.line(first, second)
        shares, target = np.array(list(line)), np.stack([one.target for one in line.values()])
        ours, theirs = (np.stack([one.candidates[name] for one in line.values()]) for name in (first, second))
        return self.coherence(shares, ours, target) - self.coherence(shares, theirs, target)


def best_share(evidence: Evidence, first: str, second: str) -> float:
    """The share of `first` at which the line between the two passes closest to the target."""
    offsets = signature_offsets(evidence)
    ours, theirs = offsets[evidence.names.index(first)], offsets[evidence.names.index(second)]
    length = np.square(theirs - ours).sum()
    return float(np.clip((theirs * (theirs - ours)).sum() / length, 0, 1)) if length else 0.5


def _nearest(evidence: Evidence) -> np.ndarray:
    scores: np.ndarray = -np.abs(signature_offsets(evidence)).mean((1, 2, 3))
    return scores


def signature_offsets(evidence: Evidence) -> np.ndarray:
    """[candidate, model, layer, 2]: signatures less the target's, in deviations among the candidates."""
    readings = [evidence.reading(name) for name in evidence.names]
    target = _signature(np.array([one.target for one in readings]))
    sources = _signature(np.array([[one.candidates[name] for one in readings] for name in evidence.names]))
    offsets: np.ndarray = (sources - target) / (sources.std(0) + LEAST_SCALE)
    return offsets


def _signature(moments: np.ndarray) -> np.ndarray:
    """A layer's mean, and how much its features move together, whatever the layer's scale.

    m2 is left out: it is the moment that a few examples estimate worst.
    """
    m1, _, m3, m4 = np.moveaxis(moments, -1, 0)
    m3 = np.where(m3 > 0, m3, np.inf)
    return np.stack([m1 / np.sqrt(m3), np.log(np.maximum(1 + m4 / m3, FLOOR))], -1)


def _angle(shares: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    """Minus Eq. 4, which grows with divergence: Eq. 6 as printed would pick the less coherent dataset."""
    # An angle depends on the unit of the line, so take the gap between the usual mixtures as 1.
    ours, theirs = (np.arctan(slopes(shares * (len(LINE) + 1), one)[0]) for one in (source, target))
    return -float(np.abs(ours - theirs).mean())


def _pearson(shares: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    return float(correlations(source, target)[0].mean())


Rule = Scoring | Tournament

RULES: dict[str, Rule] = {
    "auto": Scoring(_nearest),
    "nearest": Scoring(_nearest),
    "paper": Tournament(_angle),
    "pearson": Tournament(_pearson),
}
