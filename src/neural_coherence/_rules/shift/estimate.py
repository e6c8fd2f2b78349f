"""A classifier's accuracy on a target, from a few unlabeled examples.

A harmful shift moves all examples' features the same way, and blurs their predictions. The share of the
accuracy above chance that is kept falls exponentially with the two.
"""

from dataclasses import dataclass

import numpy as np

from neural_coherence._tasks.arrays import softmax, unit

DRIFT, BLUR = 2.6, 0.5  # their weights in the loss, which is minus the log of the share that is kept
USUAL_LOSS = 0.6  # of a shift that is seen; it counts as one more example
UNEXPLAINED = 4  # the drift counts up to this many times its part that no class mix explains
RIDGE = 4  # of the regression of features on probabilities, in units of one example's energy
WIDTH, FEW = 0.35, 0.5  # the interval's half-width on the arcsine scale is hypot(WIDTH, FEW / sqrt(n))
LEAST_ERROR = 0.06  # under a shift, however little accuracy there is to lose
FOREIGN = 0.2  # examples that keep less than this share are nothing like the source
LOPSIDED, MILD_LOSS = 0.35, 1  # a class gains this much of the predictions, at no more than this loss
Z_90 = 1.645
PERMUTATIONS, MIX_LEVEL = 500, 0.01


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    interval: tuple[float, float]
    is_foreign: bool


class Estimator:
    """From the source's logits, and the features that entered the head.

    Args:
        accuracy: On those examples. Without it, the model's confidence stands in, which serves to tell
            a class mix and foreign examples, but not to estimate.
    """

    def __init__(self, logits: np.ndarray, features: np.ndarray, accuracy: float | None) -> None:
        self._accuracy = float(softmax(logits).max(1).mean()) if accuracy is None else accuracy
        self._chance = min(1 / logits.shape[1], self._accuracy)
        smoothed = (self._accuracy * len(logits) + 1) / (len(logits) + 2)  # a perfect score is uncertain too
        self._error = Z_90 * np.sqrt(smoothed * (1 - smoothed) / len(logits))
        self._sharpness = _sharpness(logits, smoothed)
        self._shares, self._directions = softmax(self._sharpness * logits), unit(features)
        centred = self._shares - self._shares.mean(0)
        gram = centred @ centred.T
        ridge = (RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
        self._mixing = np.linalg.solve(gram + ridge, centred)  # a prediction, as a mix of source examples

    def estimate(self, logits: np.ndarray, features: np.ndarray, shifted: bool) -> Estimate:
        count, span = len(logits), self._accuracy - self._chance
        kept = np.exp(-max(0, (count * self._loss(logits, features) + USUAL_LOSS) / (count + 1)))
        angles = np.arcsin(kept**0.5) + np.array([-1, 1]) * np.hypot(WIDTH, FEW / count**0.5)
        low, high = np.sin(angles.clip(0, np.pi / 2)) ** 2
        if not shifted:  # only the lower end allows for a shift that the test missed
            kept = high = 1
        accuracy, error = self._chance + span * kept, np.hypot(self._error, LEAST_ERROR * shifted)
        below, above = np.hypot(span * np.array([kept - low, high - kept]), error)
        interval = float(max(0, accuracy - below)), float(min(1, accuracy + above))
        return Estimate(float(accuracy), interval, bool(kept < FOREIGN))

    def mix_differs(self, logits: np.ndarray) -> bool:
        """Whether the mean prediction differs from the source's by more than chance: a permutation test."""
        shares = np.concatenate([softmax(self._sharpness * logits), self._shares])
        contrast = np.where(np.arange(len(shares)) < len(logits), 1 / len(logits), -1 / len(self._shares))
        shuffled = np.random.default_rng(0).permuted(np.tile(contrast, (PERMUTATIONS, 1)), axis=1)
        contrasts = np.vstack([contrast, shuffled])
        distances = (contrasts @ (shares @ shares.T) * contrasts).sum(1)
        return bool((distances >= distances[0] * (1 - 1e-6)).mean() <= MIX_LEVEL)

    def shows_harm(self, logits: np.ndarray, features: np.ndarray) -> bool:
        """Not if the outputs look as sound as the source's, or as sound examples that share a class would."""
        gained = (softmax(self._sharpness * logits).mean(0) - self._shares.mean(0)).max()
        return self._loss(logits, features) > (MILD_LOSS if gained > LOPSIDED else 0)

    def _loss(self, logits: np.ndarray, features: np.ndarray) -> float:
        shares, centre = softmax(self._sharpness * logits), self._directions.mean(0)
        moved = unit(features) - centre
        explained = (shares - self._shares.mean(0)) @ self._mixing.T @ (self._directions - centre)
        drift = min(self._drift(moved), UNEXPLAINED * self._drift(moved - explained))
        roots = np.sqrt(self._shares)
        contrast = float(np.square(np.sqrt(shares) - roots.mean(0)).sum(1).mean()) / _variance(roots)
        return DRIFT * drift + BLUR * (1 - min(contrast, 1.5))

    def _drift(self, moves: np.ndarray) -> float:
        """The squared length of the move that the examples share, over the source's variance. Unbiased."""
        pairs = max(1, len(moves) * (len(moves) - 1))
        shared = float(np.square(moves.sum(0)).sum() - np.square(moves).sum()) / pairs
        return max(0, shared / _variance(self._directions) - 1 / len(self._directions))


def _sharpness(logits: np.ndarray, accuracy: float) -> float:
    """The inverse temperature at which the mean confidence is `accuracy`, by bisection."""
    low, high = -10.0, 10.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if softmax(2**middle * logits).max(1).mean() < accuracy else (low, middle)
    return float(2**middle)


def _variance(rows: np.ndarray) -> float:
    return float(rows.var(0, ddof=1).sum()) + 1e-12
