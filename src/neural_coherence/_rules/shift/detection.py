"""Do the examples lie further from the source, and more in one direction, than similar source examples do?"""

import numpy as np

from neural_coherence._rules.shift.channels import GROUPS
from neural_coherence._tasks.arrays import centred_rows, unit

THRESHOLD = 3.5  # a sum of two z-scores
LARGEST_GROUP = 8  # more examples do not lower the bar, so a class mix never becomes significant
ENOUGH = 64  # source examples behind chance; with fewer it is itself uncertain, and the bar rises
RIDGE = 0.3


class ShiftTest:
    """The even source examples whiten the descriptions, which mutes what varies with the content.

    The odd ones give chance, in groups with like outputs, so that a sample of one class is no shift.

    Args:
        descriptions: [source example, feature], in random order.
        outputs: [source example, any]: what the model makes of each.
    """

    def __init__(self, descriptions: np.ndarray, outputs: np.ndarray) -> None:
        deviation = descriptions.std(0, ddof=1)
        self._unit = deviation + 0.1 * np.median(deviation) + 1e-12
        fitted = descriptions[::2] / self._unit
        fitted -= fitted.mean(0)
        # There are far more features than examples, so the principal axes come from the Gram matrix.
        squares, vectors = np.linalg.eigh((fitted @ fitted.T).astype(float))
        self._axes = unit(vectors.T.astype(np.float32) @ fitted)
        self._muting = (1 - (1 + squares.clip(min=0) / len(fitted) / RIDGE) ** -0.5).astype(np.float32)
        self._centre = descriptions[1::2].mean(0)
        self._gram = self._gram_of(descriptions[1::2])
        directions = unit(centred_rows(outputs - outputs.mean(0))[1::2])
        self._neighbours = np.argsort(-directions @ directions.T, kind="stable")

    def evidence(self, descriptions: np.ndarray) -> float:
        """Above 1, there is a shift."""
        count = len(self._gram)
        # Large groups of a few source examples would all be alike. Small ones vary more, and raise the bar.
        size = min(len(descriptions), LARGEST_GROUP, max(2, count // 16))
        nearest = np.random.default_rng(0).random((GROUPS, max(2 * size, count // 8))).argsort()
        groups = self._neighbours[np.arange(GROUPS)[:, None] % count, nearest[:, :size]]
        chance = _statistics(self._gram[groups[:, :, None], groups[:, None]])
        scores = (_statistics(self._gram_of(descriptions)) - chance.mean(0)) / (chance.std(0, ddof=1) + 1e-6)
        return float(scores.sum() / THRESHOLD / max(1, ENOUGH / count) ** 0.5)

    def _gram_of(self, descriptions: np.ndarray) -> np.ndarray:
        values = (descriptions - self._centre) / self._unit
        values -= (values @ self._axes.T * self._muting) @ self._axes
        return np.asarray(values @ values.T)


def _statistics(gram: np.ndarray) -> np.ndarray:
    """Of groups' Gram matrices: the mean log squared length, and the mean cosine between two examples."""
    size, squares = gram.shape[-1], gram.diagonal(0, -2, -1) + 1e-12
    cosines = (gram / np.sqrt(squares[..., None] * squares[..., None, :])).sum((-2, -1))
    both = np.stack([np.log(squares).mean(-1), (cosines - size) / max(1, size * (size - 1))], -1)
    return both[..., : min(size, 2)]
