"""Rules that train nothing: they compare datasets under a pretrained encoder."""

from collections.abc import Iterator

import numpy as np

from neural_coherence._rules.datasets.encodings import EncoderEvidence, Encoding
from neural_coherence._rules.datasets.evidence import ranked
from neural_coherence._rules.rule import Head, Rule, Verdict

SLACK = 0.1  # a gap under this share of the target's own variance hardly counts
# A learning curve: this many examples cost 1, as does a gap that is e times as wide.
FEW, EXPONENT = 1000, -0.25
TINY = 1e-9


def judge(evidence: EncoderEvidence, head: Head) -> Verdict:
    target = evidence.encoding
    distances = np.array([list(_distances(one, target)) for one in evidence.candidates])
    sizes = np.array([one.size * one.length / target.length for one in evidence.candidates])
    costs = {"unlikeness": distances.mean(1), "smallness": (sizes / FEW) ** EXPONENT}
    explanation = (
        "weighs how near each dataset lies to the target, under a pretrained encoder, "
        "against how large it is."
    )
    return ranked(-costs["unlikeness"] - costs["smallness"], explanation, costs, evidence)


def by_cosine(evidence: EncoderEvidence, head: Head) -> Verdict:
    target, *centres = (one.centres[-1] for one in (evidence.encoding, *evidence.candidates))
    cosines = np.dot(centres, target) / (np.linalg.norm(centres, axis=1) * np.linalg.norm(target) + TINY)
    explanation = "ranks the datasets by the cosine between their mean feature and the target's."
    return ranked(cosines, explanation, {"unlikeness": 1 - cosines}, evidence)


def _distances(candidate: Encoding, target: Encoding) -> Iterator[float]:
    """By layer, the log of the squared gap between the means, less what sampling adds to it."""
    for ours, theirs in zip(candidate.centres, target.centres, strict=True):
        own, wanted = _variance(ours, len(candidate)), _variance(theirs, len(target))
        gap = np.square(ours - theirs).sum() - own / len(candidate) - wanted / len(target)
        yield np.log1p(max(gap, 0) / (SLACK * (wanted or 1)))


def _variance(centre: np.ndarray, count: int) -> float:
    """Of `count` vectors of length 1 with this mean."""
    return max(1 - float(centre @ centre), TINY) * count / (count - 1) if count > 1 else 0.0


RULE, COSINE = Rule(judge), Rule(by_cosine)
