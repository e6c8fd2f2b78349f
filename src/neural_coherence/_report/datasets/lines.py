"""The numbers behind a comparison of datasets. Nothing here trains a model."""

from dataclasses import dataclass

import numpy as np

from neural_coherence._datasets import rules
from neural_coherence._datasets.selection import Comparison, DatasetSelection


@dataclass(frozen=True)
class Line:
    """The models trained on mixtures of two datasets."""

    winner: str
    loser: str
    shares: np.ndarray  # [S]: the winner's, from 0 to 1
    moments: np.ndarray  # [3, S, L, 4]: on the winner, the loser and the target
    margins: np.ndarray  # [L]: their mean is the comparison's margin


def line_of(pick: DatasetSelection, rule: rules.Tournament, one: Comparison) -> Line:
    """The tournament has been along this line, so its models are measured already."""
    readings = pick.evidence.line(one.winner, one.loser)
    shares = np.array(list(readings))
    moments = np.array(
        [[r.candidates[one.winner], r.candidates[one.loser], r.target] for r in readings.values()]
    ).swapaxes(0, 1)
    margins = [
        rule.coherence(shares, ours, target) - rule.coherence(shares, theirs, target)
        for ours, theirs, target in np.moveaxis(moments, 2, 0)
    ]
    return Line(one.winner, one.loser, shares, moments, np.array(margins))


def distances_of(pick: DatasetSelection) -> np.ndarray:
    """[candidate, L], in the ranking's order. The rule `nearest` ranks by the mean of a row."""
    rows = [pick.evidence.names.index(name) for name in pick.ranking]
    distances: np.ndarray = np.abs(rules.signature_offsets(pick.evidence)).mean((1, 3))[rows]
    return distances
