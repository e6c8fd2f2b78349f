"""Eq. 6: each candidate in turn meets the winner so far, along the line of their mixtures."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neural_coherence._results.notes import Kind, Note
from neural_coherence._rules.datasets.mixtures import LINE
from neural_coherence._rules.datasets.trials import TrialEvidence
from neural_coherence._rules.rule import Head, Round, Rule, Verdict
from neural_coherence._rules.windows import correlations, slopes

Coherence = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # shares, source, target -> [layer, 4]
EXPLANATION = (
    "lets each dataset in turn meet the winner so far. Models are trained on mixtures of the two, and the "
    "dataset whose activations move more like the target's along that line wins."
)


def judge(coherence: Coherence, evidence: TrialEvidence, head: Head) -> Verdict:
    def margins(first: int, second: int) -> np.ndarray:
        shares, (ours, theirs, target) = evidence.line(first, second)
        return np.asarray((coherence(shares, ours, target) - coherence(shares, theirs, target)).mean(-1))

    pairs, winner = [one[:2] for one in evidence.rounds], 0
    for other in () if pairs else range(1, len(evidence.names)):
        pairs.append((other, winner) if margins(other, winner).mean() > 0 else (winner, other))
        winner = pairs[-1][0]
    scores = np.full(len(evidence.names), float(len(pairs)))
    scores[[loser for _, loser in pairs]] = range(len(pairs))  # the later a candidate lost, the better
    by_layer = np.array([margins(*pair) for pair in pairs])
    rounds = [Round(*pair, margin) for pair, margin in zip(pairs, by_layer.mean(1).tolist(), strict=True)]
    bare = [
        " and ".join(evidence.names[i] for i in pair) for pair in pairs if len(evidence.line(*pair)[0]) == 2
    ]
    warnings = (
        Note(Kind.WEAK, f"No mixture of {two} has a model, so their line is only its ends.") for two in bare
    )
    return Verdict(scores, EXPLANATION, parts={"margins": by_layer}, rounds=rounds, warnings=tuple(warnings))


def most_mixtures(candidates: int, targets: int) -> int:
    """Targets share the first line, and may share others."""
    return len(LINE) * min(1 + targets * (candidates - 2), candidates * (candidates - 1) // 2)


def _angle(shares: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minus Eq. 4, which grows with divergence: Eq. 6 as printed would pick the less coherent dataset."""
    # An angle depends on the unit of the line, so take the gap between the usual mixtures as 1.
    ours, theirs = (np.arctan(slopes(shares * (len(LINE) + 1), one)[0]) for one in (source, target))
    return np.asarray(-np.abs(ours - theirs))


PAPER = Rule(partial(judge, _angle), mixtures=most_mixtures)
PEARSON = Rule(
    partial(judge, lambda _, source, target: correlations(source, target)[0]), mixtures=most_mixtures
)
