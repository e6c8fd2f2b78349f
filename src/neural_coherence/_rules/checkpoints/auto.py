"""The default rule: the source score, corrected by the best evidence that the run holds on the target.

Every constant was chosen on the benchmark's development runs; docs/method.md gives the reasons.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import retention
from neural_coherence._rules.checkpoints.explaining import corrected, default_in_words
from neural_coherence._rules.checkpoints.prior import source_prior, trend
from neural_coherence._rules.checkpoints.source_only import by_source
from neural_coherence._rules.checkpoints.transferability import log_evidence
from neural_coherence._rules.rule import Head, Rule, Verdict
from neural_coherence._tasks import TASKS
from neural_coherence._tasks.arrays import in_parts
from neural_coherence._tasks.embedding import Embedding
from neural_coherence._tasks.task import trust

SHALLOW = 0.6  # the weight of the first layers' retention, under a new head
NOTHING = 1e-6  # a difference between scores that is only rounding
SMOOTHING = 0.1  # of the run; a new head does not inherit the old head's luck at single checkpoints


def judge(run: Trajectories, head: Head) -> Verdict:
    task = TASKS[run.header.task]
    head = "new" if isinstance(task, Embedding) else head
    if head == "reuse" and (reason := task.why_source_decides(run.target_domain.labels_are_outputs)):
        return _by_source_alone(run, reason)
    if head == "reuse" and run.target_domain.logits is None and task.name != "classification":
        return _by_source_alone(run, "the model's outputs could not be kept")
    if _has_no_shift(run, head):
        return _by_source_alone(run, "the target shows no shift")
    verdict = _by_target(run, head)
    if verdict.examples != 0 and np.ptp(verdict.parts["target"]) < NOTHING:
        return _by_source_alone(run, "the target adds nothing to any checkpoint's score")
    return verdict


def _has_no_shift(run: Trajectories, head: Head) -> bool:
    """Then the source score is the best evidence. The test cannot see other labels or another task."""
    is_labelled = run.target_domain.labels_are_outputs or TASKS[run.header.task].labels_itself
    return (
        head == "reuse"
        and not is_labelled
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
    logits, task = run.target_domain.logits, TASKS[run.header.task]
    if task.labels_itself and head == "reuse" and logits is not None:
        return _by_loss(run, logits)
    if not retention.has_spread(run.target).any():
        return retention.judge(run, head)
    if head == "new":
        return _for_a_new_head(run)
    if logits is None:
        return replace(retention.judge(run, head), evidence=retention.DEEP_SPREAD)
    return _by_consensus(run, logits)


def _by_loss(run: Trajectories, outputs: np.ndarray) -> Verdict:
    task, prior = TASKS[run.header.task], source_prior(run)
    losses = task.weigh(outputs, prior, None).parts["loss"]
    pick, usual = losses.argmin(), run.source_best
    found = f"{losses[pick]:.4g} a token"
    if pick != usual:
        found += f", against {losses[usual]:.4g} at {default_in_words(run)}"
    parts = {"source": np.zeros(len(run)), "target": losses[usual] - losses}
    return Verdict(
        -losses,
        f"goes by {task.evidence(False)}, which is {found}.",
        evidence=f"{task.evidence(False)}: {found}",
        parts=parts,
        examples=outputs.shape[1],
    )


def _by_consensus(run: Trajectories, outputs: np.ndarray) -> Verdict:
    task, target, prior = TASKS[run.header.task], run.target_domain, source_prior(run)
    weighed = task.weigh(outputs, prior, target.kept_labels if target.labels_are_outputs else None)
    evidence, count = task.evidence(target.labels_are_outputs), outputs.shape[1]
    verdict = corrected(run, prior, weighed.correction, evidence)
    # The predictions decide; the layers show where the pick keeps the target's examples further apart.
    picked, usual = retention.log_spread(run.target[[int(verdict.scores.argmax()), run.source_best]])
    parts = {**verdict.parts, **weighed.parts}
    verdict = replace(verdict, used_labels=target.labels_are_outputs)
    return replace(verdict, evidence=evidence, parts=parts, layer_weights=picked - usual, examples=count)


def _for_a_new_head(run: Trajectories) -> Verdict:
    """Deep layers rightly specialise in the source; what the first third loses, no head can recover."""
    target, kept = run.target_domain, retention.retained(run)
    shallow = np.arange(len(run.layers)) < max(1, len(run.layers) // 3)
    correction, evidence = SHALLOW * kept[:, shallow].mean(1), "the target's spread in the first layers"
    labels = target.kept_classes
    if used_labels := labels is not None and target.features is not None and len(set(labels)) > 1:
        assert labels is not None and target.features is not None
        correction += trust(len(labels)) * in_parts(partial(log_evidence, labels=labels), target.features)
        evidence += ", and how well the features fit its labels"
    verdict = corrected(run, trend(run, SMOOTHING), correction, evidence, is_smoothed=True)
    return replace(
        retention.with_spread(run, verdict, shallow * kept), evidence=evidence, used_labels=used_labels
    )


RULE = Rule(judge, reads_source_moments=lambda head, has_outputs: head == "new" or not has_outputs)
