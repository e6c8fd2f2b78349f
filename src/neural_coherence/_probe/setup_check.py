"""Wrong classes, preprocessing or weights all look like a shift. Labelled source examples give them away."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from neural_coherence._errors import CoherenceError

CHECKED_COUNTS = (32, 128, 512)  # examples; most set-ups are cleared by the first
SLACK = 0.08  # the logged accuracy is of other examples, and may be the luckiest of many
UNLIKELY = 1e-4
ENOUGH = 100  # examples, below which a poor model cannot be told from chance
FEWEST_FOR_UNITS = 16  # examples, below which a line may fit by chance
ADVICE = "If that is as it should be, pass --no-check-setup (check_setup=False)."


class SetupError(CoherenceError):
    """The model is not being run as it was trained."""


@dataclass(frozen=True)
class Predictions:
    predicted: np.ndarray
    labels: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.labels))

    @property
    def chance(self) -> float:
        """The accuracy of these same predictions, dealt out at random."""
        ours, theirs = Counter(self.predicted.tolist()), Counter(self.labels.tolist())
        return sum(count * theirs[label] for label, count in ours.items()) / len(self.labels) ** 2

    def surprise(self, expected: float) -> float:
        """A bound on the probability of an accuracy so far from `expected` (Chernoff's)."""
        pairs = ((self.accuracy, expected), (1 - self.accuracy, 1 - expected))
        return math.exp(-len(self.labels) * sum(p * math.log(p / max(q, 1e-9)) for p, q in pairs if p))

    def beats_chance(self) -> bool:
        return self.accuracy > self.chance and self.surprise(self.chance) < 0.05

    def renumbered_accuracy(self) -> float:
        """With the classes numbered to suit the predictions. Each change costs two examples, for its luck."""
        cells = Counter(zip(self.predicted.tolist(), self.labels.tolist(), strict=True))
        worth = {cell: count - 2 * (cell[0] != cell[1]) for cell, count in cells.items()}
        numbering: dict[int, int] = {}
        for output, label in sorted(worth, key=lambda cell: -worth[cell]):
            if worth[output, label] > 0 and output not in numbering and label not in numbering.values():
                numbering[output] = label
        return sum(worth[cell] for cell in numbering.items()) / len(self.labels)

    def is_misnumbered(self) -> bool:
        return self.renumbered_accuracy() - self.accuracy > max(0.1, 1.5 / math.sqrt(len(self.labels)))


def check_setup(samples: Iterable[Predictions], logged: float | None, where: str) -> None:
    """Raise `SetupError` unless these ever larger samples look like the work of the trained model.

    Args:
        logged: The accuracy that training logged for these weights, as a share or in per cent.
    """
    logged = logged / 100 if logged is not None and logged > 1 else logged
    found = None
    for found in samples:
        # With no accuracy to compare with, two swapped classes among many show only in a large sample.
        if found.beats_chance() and found.accuracy >= (0.9 if logged is None else logged - SLACK / 2):
            return
        if (
            logged is None
            and found.beats_chance()
            and len(found.labels) >= ENOUGH
            and not found.is_misnumbered()
        ):
            return
    if found is None:
        return
    result = f"{where} gets {found.accuracy:.0%} of {len(found.labels):,} labelled source examples right"
    floor = (logged or 0) - SLACK
    is_short = found.accuracy < floor and found.surprise(floor) < UNLIKELY
    if found.is_misnumbered() and (is_short or logged is None):
        raise SetupError(
            f"{result}, but would get {found.renumbered_accuracy():.0%} if the classes were numbered "
            f"otherwise. Label the examples with the numbers that training used. {ADVICE}"
        )
    causes = "The preprocessing, the numbering of the classes or the weights are not those of the training."
    if is_short:
        raise SetupError(f"{result}, but its training logged {logged:.0%}. {causes} {ADVICE}")
    is_at_chance = not found.beats_chance() and found.accuracy < found.chance + 0.1 * (1 - found.chance)
    if logged is None and len(found.labels) >= ENOUGH and is_at_chance:
        raise SetupError(f"{result}, which is no better than chance. {causes} {ADVICE}")


def check_units(predicted: np.ndarray, labels: np.ndarray, where: str) -> None:
    """Raise `SetupError` if a regressor's outputs [example, value] follow the labels on another scale."""
    ours, theirs = predicted - predicted.mean(0), labels - labels.mean(0)
    spread, error = np.square(theirs).sum(), np.square(predicted - labels).sum()
    explained = (np.square((ours * theirs).sum(0)) / np.maximum(np.square(ours).sum(0), 1e-30)).sum()
    if len(labels) >= FEWEST_FOR_UNITS and explained > spread / 2 and error > 0.9 * spread:
        raise SetupError(
            f"{where} has an R squared of {1 - error / spread:.2g} on {len(labels)} source examples, "
            f"but would have {explained / spread:.2g} with labels in other units. Scale them as "
            f"training did. {ADVICE}"
        )
