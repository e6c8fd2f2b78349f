"""The rules that choose among the checkpoints of several runs.

Every constant was chosen on the benchmark's development sweeps; docs/several-runs.md gives the reasons.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import RULES as WITHIN_A_RUN
from neural_coherence._rules.checkpoints.prior import source_prior
from neural_coherence._rules.checkpoints.shortlist import SHORTLIST
from neural_coherence._rules.rule import Verdict
from neural_coherence._rules.runs import classifiers
from neural_coherence._rules.runs.backbones import judge_backbones, telling_labels
from neural_coherence._rules.runs.comparison import Comparison
from neural_coherence._tasks import TASKS


def auto(runs: Comparison) -> Verdict:
    if runs.head == "new":
        if runs.source.name and telling_labels(runs) is None:
            return by_source(
                runs, "no rule on unlabeled examples has beaten source validation among backbones"
            )
        return judge_backbones(runs)
    task, prior, target = runs.task, runs.source.prior, runs.examples
    is_labelled = all(run.target_domain.labels_are_outputs for run in runs.runs.values())
    if reason := task.why_source_decides(is_labelled):
        return by_source(runs, reason)
    if target.logits is None:
        return by_source(runs, "the models' outputs were not kept")
    evidence, count = task.evidence(is_labelled), target.logits.shape[1]
    if task.labels_itself:
        losses = task.weigh(runs.outputs(), prior, None).parts["loss"]
        return Verdict(-losses, f"goes by {evidence}.", evidence, {"loss": losses}, examples=count)
    has_shift = _has_shift(runs)
    if task.has_classes and (is_labelled or has_shift):
        logits = runs.outputs()
        correction = classifiers.by_agreement(runs, logits) if has_shift else np.zeros(len(prior))
        evidence = "how far each checkpoint's target predictions agree with all the runs'"
        if is_labelled:
            assert target.kept_labels is not None
            correction += classifiers.by_labels(logits, target.kept_labels)
            evidence += " and with the labels"
    elif task.has_classes:
        return by_source(runs, "the target shows no shift")
    elif is_labelled:
        correction = np.concatenate([_by_own_labels(run) for run in runs.runs.values()])
    else:
        return by_source(runs, f"no rule on unlabeled examples is known among runs for the task {task.name}")
    explanation = f"starts from the source score and corrects it by {evidence}."
    return Verdict(prior + correction, explanation, evidence, examples=count, used_labels=is_labelled)


def by_source(runs: Comparison, reason: str = "") -> Verdict:
    explanation = "took the best source score, and nothing from the target" + f", since {reason}" * bool(
        reason
    )
    evidence = f"none: {reason}, so this is source validation's pick" * bool(reason)
    return Verdict(runs.source.prior, f"{explanation}.", evidence, examples=0)


def _has_shift(runs: Comparison) -> bool:
    """Unless the run that source validation picks sees none. Another may suffer, which changes no choice."""
    found = runs.runs[runs.at(runs.source_best)[0]].diagnosis
    return runs.source.name is None or found is None or found.shifted


def _by_own_labels(run: Trajectories) -> np.ndarray:
    """A tagger's labels follow its tokenizer, and a segmenter's its resolution."""
    target = run.target_domain
    assert target.logits is not None
    return TASKS[run.header.task].weigh(target.logits, source_prior(run), target.kept_labels).correction


def _within_each_run(method: str, runs: Comparison) -> Verdict:
    """A rule whose scores mean the same in every run. A few examples cannot expose a poor run."""
    verdicts = [WITHIN_A_RUN[method].judge(run, runs.head) for run in runs.runs.values()]
    scores, bests = np.concatenate([one.scores for one in verdicts]), runs.source.prior[runs.source_bests]
    if runs.head == "reuse":
        least = np.sort(bests)[::-1][: max(2, round(SHORTLIST * len(bests)))][-1]
        scores[bests[runs.owners] < least] = -np.inf
    return replace(verdicts[0], scores=scores)


COMPARABLE = ("entropy", "nuclear-norm", "rankme", "target-val", "nce", "parc", "logme")
RULES: dict[str, Callable[[Comparison], Verdict]] = {
    "auto": auto,
    "source-val": by_source,
    **{method: partial(_within_each_run, method) for method in COMPARABLE},
}


def rule_among_runs(method: str) -> Callable[[Comparison], Verdict]:
    if method not in RULES:
        raise UndefinedRuleError(
            f"The rule {method} compares the checkpoints of one run. "
            f"Among runs, choose from: {', '.join(RULES)}."
        )
    return RULES[method]
