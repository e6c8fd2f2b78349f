"""What a rule is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._trajectories import Trajectories

Head = Literal["reuse", "new"]

SHORTLIST = 0.25  # of the checkpoints: the best share for every rival on the development runs


@dataclass(frozen=True)
class Verdict:
    scores: np.ndarray  # [T]; the highest wins, and ties go to the better source score
    layer_weights: np.ndarray | None = None  # [L]: how much each layer speaks for the pick
    warnings: tuple[str, ...] = ()
    evidence: str = ""  # what a rule with several ways went by


def averaged_count(checkpoints: int) -> int:
    """How many of the best to average. More would reach for weights too far apart to be averaged."""
    return min(5, max(2, round(checkpoints / 4)))


class Need(Enum):
    """What a rule may need besides moments, in the words of the error."""

    LOGITS = "the model's class scores, which measuring records for a classifier"
    FEATURES = "the input of the model's last linear layer, which measuring records"
    LABELS = "labelled target examples, such as a folder for each class"
    SHARED_LABELS = "target labels that are among the model's own classes"
    TWO_EXAMPLES = "at least two target examples"
    SAME_HEAD = "the model's own head, not a new one"

    def is_met(self, run: Trajectories, head: Head) -> bool:
        target = run.target_domain
        return {
            Need.LOGITS: target.logits is not None,
            Need.FEATURES: target.features is not None,
            Need.LABELS: target.labels is not None,
            Need.SHARED_LABELS: target.labels_are_outputs,
            Need.TWO_EXAMPLES: target.count != 1,
            Need.SAME_HEAD: head == "reuse",
        }[self]


@dataclass(frozen=True)
class Rule:
    judge: Callable[[Trajectories, Head], Verdict]
    needs: tuple[Need, ...] = ()
    reads_target: bool = True
    # Given the head and whether there are logits. A sweep for this rule alone may then skip the source.
    reads_source_moments: Callable[[Head, bool], bool] = lambda head, has_logits: True

    def __call__(self, run: Trajectories, head: Head) -> Verdict:
        for need in self.needs:
            if not need.is_met(run, head):
                raise UndefinedRuleError(f"it needs {need.value}")
        return self.judge(run, head)


def never(head: Head, has_logits: bool) -> bool:
    return False


def rival(
    score: Callable[..., np.ndarray], reads: Literal["logits", "features"], needs: tuple[Need, ...]
) -> Rule:
    """A rule from a score of the target's `reads` [T, n, width], and of its labels if it needs them.

    A few examples cannot tell a barely trained model from a good one, so only the checkpoints with the
    best source scores compete.
    """

    def judge(run: Trajectories, head: Head) -> Verdict:
        target = run.target_domain
        rows = np.argsort(-run.merit, kind="stable")[: max(2, round(SHORTLIST * len(run)))]
        values = getattr(target, reads)[rows]
        labels = (
            [target.labels[: values.shape[1]]] if Need.LABELS in needs and target.labels is not None else []
        )
        scores = np.full(len(run), -np.inf)
        scores[rows] = score(values, *labels)
        return Verdict(scores)

    return Rule(judge, needs, reads_source_moments=never)
