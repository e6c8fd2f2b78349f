"""How far each checkpoint's target predictions agree with what the whole run believes.

Neural coherence, read at the output. A shift mostly does two things to a classifier: it adds one and
the same lean towards some classes to every example, and that lean lurches from checkpoint to
checkpoint. Averaging the logits over the run removes the lurch, and subtracting their mean over the
examples removes the lean. What remains is a good guess at the labels, to score each checkpoint by.
"""

import numpy as np

from neural_coherence._methods.predictions import softmax
from neural_coherence._methods.rule import in_parts

VOTE = 10  # a checkpoint's vote is its source accuracy to this power: 7% less accurate, half the vote
SOFTENING = 2  # a temperature, so that a near miss counts for more than a confident mistake
STEADY = 32  # a lean whose direction wanders by 12 degrees over the run is half believed


def guessed_labels(logits: np.ndarray, standing: np.ndarray) -> np.ndarray:
    """[T, n, classes] and the log source accuracy [T] -> probabilities [n, classes]."""
    votes = softmax(VOTE * standing)
    consensus: np.ndarray = _centred(np.einsum("t,tnc->nc", votes, logits))
    consensus -= (1 - lean_is_real(logits, votes)) * consensus.mean(0)
    return softmax(consensus)


def lean_is_real(logits: np.ndarray, votes: np.ndarray) -> float:
    """From 0 to 1. Examples that truly share a class lean towards it strongly, and at every checkpoint."""
    strength = (votes @ in_parts(lambda part: softmax(part).mean(1), logits)).max()
    leans = _centred(logits.mean(1))
    steadiness = votes @ (_unit(leans) @ _unit(votes @ leans))
    return float(strength * np.clip(steadiness, 0, 1) ** STEADY)


def agreement(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[T, n]: the Bhattacharyya coefficient. It is bounded, so that no one example can decide."""
    roots = np.sqrt(labels)
    return in_parts(lambda part: np.einsum("tnc,nc->tn", np.sqrt(softmax(part / SOFTENING)), roots), logits)


def _centred(logits: np.ndarray) -> np.ndarray:
    centred: np.ndarray = logits - logits.mean(-1, keepdims=True)
    return centred


def _unit(vectors: np.ndarray) -> np.ndarray:
    scaled: np.ndarray = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
    return scaled
