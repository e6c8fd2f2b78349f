"""The default rule: the source score, corrected by the best evidence that the run holds on the target.

Every constant was chosen on the benchmark's development runs; docs/method.md gives the reasons.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from neural_coherence._results.entries import ONE_VALUE
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import retention
from neural_coherence._rules.checkpoints.explaining import corrected, default_in_words
from neural_coherence._rules.checkpoints.prior import source_prior, trend
from neural_coherence._rules.checkpoints.source_only import by_source
from neural_coherence._rules.checkpoints.transferability import log_evidence
from neural_coherence._rules.rule import Head, Rule, Verdict
from neural_coherence._tasks import TASKS
from neural_coherence._tasks.arrays import in_parts
from neural_coherence._tasks.task import trust

AGREEMENT, LABELLED_AGREEMENT = 3, 8  # its weight against the log source accuracy, given many examples
SHALLOW = 0.6  # the weight of the first layers' retention, under a new head
NOTHING = 1e-6  # a difference between scores that is only rounding
SMOOTHING = 0.1  # of the run; a new head does not inherit the old head's luck at single checkpoints


def judge(run: Trajectories, head: Head) -> Verdict:
    if _has_no_shift(run, head):
        return _by_source_alone(run, "the target shows no shift")
    if head == "reuse" and run.header.task == ONE_VALUE:  # going by its layers' spread loses many points
        return _by_source_alone(run, "no rule is known to do better for a model with one output")
    verdict = _by_target(run, head)
    if verdict.examples != 0 and np.ptp(verdict.parts["target"]) < NOTHING:
        return _by_source_alone(run, "the target adds nothing to any checkpoint's score")
    return verdict


def _has_no_shift(run: Trajectories, head: Head) -> bool:
    """Then the source score is the best evidence. The test cannot see other labels or another task."""
    is_same_task = head == "reuse" and not run.target_domain.labels_are_outputs
    return (
        is_same_task
        and run.source_score is not None
        and run.diagnosis is not None
        and not run.diagnosis.shifted
    )


def _by_source_alone(run: Trajectories, reason: str) -> Verdict:
    verdict = by_source(run)
    explanation = f"{verdict.explanation.removesuffix('.')}, since {reason}."
    return replace(
        verdict, explanation=explanation, evidence=f"none: {reason}, so this is {default_in_words(run)}"
    )


def _by_target(run: Trajectories, head: Head) -> Verdict:
    logits = run.target_domain.logits
    if not retention.has_spread(run.target).any():
        return retention.judge(run, head)
    if head == "new":
        return _for_a_new_head(run)
    if logits is None:
        return replace(retention.judge(run, head), evidence=retention.DEEP_SPREAD)
    return _by_consensus(run, logits)


def _by_consensus(run: Trajectories, outputs: np.ndarray) -> Verdict:
    task, target, prior = TASKS[run.header.task], run.target_domain, source_prior(run)
    consensus = task.consensus(outputs, prior, target.kept_labels if target.labels_are_outputs else None)
    agreement, count = task.agreement(outputs, consensus), outputs.shape[1]
    evidence = "how far each checkpoint's target predictions agree with the whole run's"
    evidence += " and with the labels" * target.labels_are_outputs
    weight = (
        LABELLED_AGREEMENT if target.labels_are_outputs else AGREEMENT * task.variety(outputs, prior) ** 2
    )
    # The bias that all examples share is estimated from them, which costs one example's worth of evidence.
    verdict = corrected(run, prior, weight * trust(count - 1) * agreement.mean(1), evidence)
    # The predictions decide; the layers show where the pick keeps the target's examples further apart.
    picked, usual = retention.log_spread(run.target[[int(verdict.scores.argmax()), run.source_best]])
    parts = {**verdict.parts, "agreement": agreement, "consensus": task.predict(consensus)}
    verdict = replace(verdict, used_labels=target.labels_are_outputs)
    return replace(verdict, evidence=evidence, parts=parts, layer_weights=picked - usual, examples=count)


def _for_a_new_head(run: Trajectories) -> Verdict:
    """Deep layers rightly specialise in the source; what the first third loses, no head can recover."""
    target, kept = run.target_domain, retention.retained(run)
    shallow = np.arange(len(run.layers)) < max(1, len(run.layers) // 3)
    correction, evidence = SHALLOW * kept[:, shallow].mean(1), "the target's spread in the first layers"
    labels = target.kept_labels
    if used_labels := labels is not None and target.features is not None and len(set(labels)) > 1:
        assert labels is not None and target.features is not None
        correction += trust(len(labels)) * in_parts(partial(log_evidence, labels=labels), target.features)
        evidence += ", and how well the features fit its labels"
    verdict = corrected(run, trend(run, SMOOTHING), correction, evidence, is_smoothed=True)
    return replace(
        retention.with_spread(run, verdict, shallow * kept), evidence=evidence, used_labels=used_labels
    )


RULE = Rule(judge, reads_source_moments=lambda head, has_outputs: head == "new" or not has_outputs)
