"""The dataset whose moments lie nearest to the target's, under the unmixed models alone."""

import numpy as np

from neural_coherence._rules.datasets.evidence import DatasetEvidence
from neural_coherence._rules.rule import Head, Round, Rule, Verdict

LEAST_SCALE = 0.01  # candidates that differ by less than this in a signature are not told apart by it
FLOOR = 1e-4  # a normalised layer's features sum to 0, and what is left of that sum is rounding error
EXPLANATION = (
    "ranks the datasets by how near their activations lie to the target's, over all layers of models that "
    "were trained briefly on each."
)


def judge(evidence: DatasetEvidence, head: Head) -> Verdict:
    distances = np.abs(_offsets(evidence)).mean((1, 3))
    scores = -distances.mean(1)
    best, *others = np.argsort(-scores, kind="stable").tolist()
    pairs = [one[:2] for one in evidence.rounds] or [(best, other) for other in others]
    rounds = [Round(first, second, float(scores[first] - scores[second])) for first, second in pairs]
    return Verdict(scores, EXPLANATION, parts={"distances": distances}, rounds=rounds)


def best_share(evidence: DatasetEvidence, first: int, second: int) -> float:
    """The share of `first` at which the line between the two passes closest to the target."""
    ours, theirs = _offsets(evidence)[[first, second]]
    length = np.square(theirs - ours).sum()
    return float(np.clip((theirs * (theirs - ours)).sum() / length, 0, 1)) if length else 0.5


def _offsets(evidence: DatasetEvidence) -> np.ndarray:
    """[candidate, model, layer, 2]: signatures less the target's, in deviations among the candidates.

    A layer's signature is its mean and how much its features move together, whatever its scale. m2 is left
    out: it is the moment that a few examples estimate worst.
    """
    m1, _, m3, m4 = np.moveaxis(evidence.moments(evidence.unmixed, evidence.names), -1, 0)
    m3 = np.where(m3 > 0, m3, np.inf)
    signatures = np.stack([m1 / np.sqrt(m3), np.log(np.maximum(1 + m4 / m3, FLOOR))], -1)
    return np.asarray((signatures[:-1] - signatures[-1]) / (signatures[:-1].std(0) + LEAST_SCALE))


RULE = Rule(judge)
