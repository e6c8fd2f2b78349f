"""Rules that score the target's logits or features, and only of the checkpoints that are best on the source.

A few examples cannot tell a barely trained model from a good one.
"""

from collections.abc import Callable
from enum import Enum

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.explaining import prior_in_words
from neural_coherence._rules.checkpoints.source_only import never
from neural_coherence._rules.rule import Head, Rule, Verdict
from neural_coherence._tasks import TASKS
from neural_coherence._tasks.arrays import in_parts

SHORTLIST = 0.25  # of the checkpoints: the best share for every such rule on the development runs


class Need(Enum):
    """What a rule may need besides moments, in the words of the error."""

    LOGITS = "the model's class scores, which measuring records for a single-label classifier"
    FEATURES = "the input of the model's last linear layer, which measuring records"
    LABELS = "labelled target examples of one class each, such as a folder for each class"
    SHARED_LABELS = "target labels that are among the model's own classes"
    TWO_EXAMPLES = "at least two target examples"
    SAME_HEAD = "the model's own head, not a new one"

    def is_met(self, run: Trajectories, head: Head) -> bool:
        target = run.target_domain
        return {
            Need.LOGITS: target.logits is not None and TASKS[run.header.task].has_classes,
            Need.FEATURES: target.features is not None,
            Need.LABELS: target.kept_classes is not None,
            Need.SHARED_LABELS: target.labels_are_outputs,
            Need.TWO_EXAMPLES: target.count != 1,
            Need.SAME_HEAD: head == "reuse",
        }[self]


def shortlist_rule(score: Callable[..., np.ndarray], goes_by: str, *needs: Need) -> Rule[Trajectories]:
    """`score` gets the logits or features [T, n, width], and the labels if it needs them, and gives [T]."""

    def judge(run: Trajectories, head: Head) -> Verdict:
        target = run.target_domain
        for need in needs:
            if not need.is_met(run, head):
                raise UndefinedRuleError(f"it needs {need.value}")
        values = target.logits if Need.LOGITS in needs else target.features
        labels = [target.kept_labels] * (Need.LABELS in needs)
        rows = np.argsort(-run.oriented_score, kind="stable")[: max(2, round(SHORTLIST * len(run)))]
        scores = np.full(len(run), -np.inf)
        assert values is not None
        scores[rows] = in_parts(lambda part: score(part, *labels), values, rows)
        explanation = f"goes by {goes_by}, among the checkpoints that rank best by {prior_in_words(run)}."
        return Verdict(scores, explanation, examples=values.shape[1], used_labels=bool(labels))

    return Rule(judge, reads_source_moments=never)
