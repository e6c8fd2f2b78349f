"""The default rule: the source score, corrected by the best evidence that the run holds on the target.

Every constant was chosen on the benchmark's development runs; docs/method.md gives the reasons.
"""

from dataclasses import replace

import numpy as np

from neural_coherence._methods import consensus, logme, retention
from neural_coherence._methods.rule import Head, Rule, Verdict, in_parts
from neural_coherence._methods.standing import standing, trend
from neural_coherence._trajectories import Trajectories

AGREEMENT = 8  # its weight against the log source accuracy, given many examples
HALF_TRUSTED = 5  # examples, or labels, earn half their full weight
SHALLOW = 0.6  # the weight of the first layers' retention, under a new head
SMOOTHING = 0.1  # of the run; a new head does not inherit the old head's luck at single checkpoints


def judge(run: Trajectories, head: Head) -> Verdict:
    logits = run.target_domain.logits
    if not retention.has_spread(run):
        return Verdict(run.merit, warnings=(retention.NO_SPREAD,))
    if head == "new":
        return _for_a_new_head(run)
    if logits is None:
        return replace(retention.judge(run, head), evidence="the target's spread in the deep layers")
    scores = _by_consensus(run, logits)
    evidence = "how far each checkpoint's target predictions agree with the whole run's"
    evidence += " and with the labels" * run.target_domain.labels_are_outputs
    # The predictions decide; the layers show where the pick keeps the target's examples further apart.
    picked, usual = retention.log_spread(run.target[[int(scores.argmax()), run.source_best]])
    return Verdict(scores, picked - usual, evidence=evidence, examples=logits.shape[1])


def _by_consensus(run: Trajectories, logits: np.ndarray) -> np.ndarray:
    target, source, count = run.target_domain, standing(run), logits.shape[1]
    labels = consensus.guessed_labels(logits, source)
    if target.labels is not None and target.labels_are_outputs:
        # A guess also says which other classes are near, so even true labels do not replace it.
        labels *= 1 - _trust(count)
        labels[np.arange(count), target.kept_labels] += _trust(count)
    # One example's worth of evidence is spent on finding the lean.
    scores: np.ndarray = source + AGREEMENT * _trust(count - 1) * consensus.agreement(logits, labels).mean(1)
    return scores


def _for_a_new_head(run: Trajectories) -> Verdict:
    """Deep layers rightly specialise in the source; what the first third loses, no head can recover."""
    target, kept = run.target_domain, retention.retained(run)
    shallow = np.arange(len(run.layers)) < max(1, len(run.layers) // 3)
    scores = trend(run, SMOOTHING) + SHALLOW * kept[:, shallow].mean(1)
    evidence = "the target's spread in the first layers"
    if (labels := target.kept_labels) is not None and target.features is not None and len(set(labels)) > 1:
        scores += _trust(len(labels)) * in_parts(
            lambda part: logme.log_evidence(part, labels), target.features
        )
        evidence += ", and how well the features fit its labels"
    return Verdict(scores, shallow * (kept[scores.argmax()] - kept[run.source_best]), evidence=evidence)


def _trust(count: int) -> float:
    return count / (count + HALF_TRUSTED)


RULE = Rule(judge, reads_source_moments=lambda head, has_logits: head == "new" or not has_logits)
