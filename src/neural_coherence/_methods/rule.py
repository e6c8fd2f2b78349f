"""What a rule is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._trajectories import Trajectories

Head = Literal["reuse", "new"]

PART_VALUES = 1 << 20
SHORTLIST = 0.25  # of the checkpoints: the best share for every rival on the development runs


@dataclass(frozen=True)
class Verdict:
    scores: np.ndarray  # [T]; the highest wins, and ties go to the better source score
    layer_weights: np.ndarray | None = None  # [L]: how much each layer speaks for the pick
    warnings: tuple[str, ...] = ()
    evidence: str = ""  # what a rule with several ways went by
    examples: int | None = None  # how many target examples it read, where that need not be all


def in_parts(
    work: Callable[[np.ndarray], np.ndarray], outputs: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """`work` on a few checkpoints' [T, n, width] at a time, since it copies what it is given."""
    rows = np.arange(len(outputs)) if rows is None else rows
    size = max(1, PART_VALUES // (outputs.shape[1] * max(outputs.shape[1:])))
    return np.concatenate([work(outputs[rows[start : start + size]]) for start in range(0, len(rows), size)])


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
        labels = [target.kept_labels] * (Need.LABELS in needs)
        scores = np.full(len(run), -np.inf)
        scores[rows] = in_parts(lambda values: score(values, *labels), getattr(target, reads), rows)
        return Verdict(scores, examples=len(target.kept_rows))

    return Rule(judge, needs, reads_source_moments=never)
