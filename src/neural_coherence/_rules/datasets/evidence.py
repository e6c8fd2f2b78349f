"""What every rule for datasets is given, whether it comes from trainings or from a pretrained encoder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Note
from neural_coherence._rules.rule import Round, Verdict


@dataclass(frozen=True, kw_only=True)
class Evidence(ABC):
    names: Sequence[str]  # the usable candidates, sorted, so that the order in which they came never matters
    target: str
    groups: Sequence[int] | None = None  # of the target's examples; by default all
    rounds: Sequence[Round] = ()  # on other examples a rule replays these, and trains nothing more

    @property
    @abstractmethod
    def rows(self) -> Sequence[int]:
        """The groups that are used."""

    @property
    @abstractmethod
    def layers(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def notes(self) -> tuple[Note, ...]: ...

    @property
    @abstractmethod
    def examples(self) -> Domain:
        """The target's."""

    @abstractmethod
    def remoteness(self) -> np.ndarray | None:
        """[candidate]: how far the target lies from it, if that can be known."""

    @property
    @abstractmethod
    def offsets(self) -> np.ndarray:
        """[candidate, ...]: its position less the target's, where a mixture lies between its parts."""

    def best_share(self, first: int, second: int) -> float:
        """The share of `first` at which the line between the two passes closest to the target."""
        ours, theirs = self.offsets[[first, second]]
        length = np.square(theirs - ours).sum()
        return float(np.clip((theirs * (theirs - ours)).sum() / length, 0, 1)) if length else 0.5


def ranked(
    scores: np.ndarray, explanation: str, parts: Mapping[str, np.ndarray], evidence: Evidence
) -> Verdict:
    """With a round of the best against each other candidate."""
    best, *others = np.argsort(-scores, kind="stable").tolist()
    pairs = [one[:2] for one in evidence.rounds] or [(best, other) for other in others]
    rounds = [Round(first, second, float(scores[first] - scores[second])) for first, second in pairs]
    return Verdict(scores, explanation, parts=parts, rounds=rounds)
