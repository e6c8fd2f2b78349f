"""Which run's features will serve a new head best. Each run enters with the checkpoint that it would pick."""

import numpy as np

from neural_coherence._errors import UndefinedRuleError
from neural_coherence._rules.checkpoints import auto
from neural_coherence._rules.checkpoints.outputs import effective_rank
from neural_coherence._rules.rule import Verdict
from neural_coherence._rules.runs.comparison import Comparison
from neural_coherence._tasks.arrays import unit

# Weights against the log source accuracy given many examples, and the count that earns half of each.
ALIGNMENT, ALIGNMENT_COUNT = 30, 100  # a few labels mislead, so this one grows with the square of the count
RANK, RANK_COUNT = 10, 20


def telling_labels(runs: Comparison) -> np.ndarray | None:
    """If some examples share a class, and some do not."""
    labels = runs.examples.kept_classes
    return labels if labels is not None and 1 < len(set(labels)) < len(labels) else None


def judge_backbones(runs: Comparison) -> Verdict:
    within = [auto.judge(run, "new").scores for run in runs.runs.values()]
    features = []
    for (name, run), scores in zip(runs.runs.items(), within, strict=True):
        if run.target_domain.features is None:
            raise UndefinedRuleError(f"the run {name} has no features to compare")
        features.append(run.target_domain.features[scores.argmax()].astype(float))
    labels, count = telling_labels(runs), len(features[0])
    by_run, evidence = runs.source.prior[runs.source_bests], []
    if runs.source.name is None:  # the rank does as well as the source score, and adds nothing to it
        ranks = np.log([effective_rank(one[None])[0] for one in features])
        by_run = RANK * count / (count + RANK_COUNT) * ranks
        evidence.append("the effective rank of the target's features")
    if labels is not None:
        alignments = np.array([kernel_alignment(one, labels) for one in features])
        by_run += ALIGNMENT * count**2 / (count**2 + ALIGNMENT_COUNT**2) * alignments
        evidence.append("how well the features' likeness follows the target's labels")
    scores = np.concatenate([own - own.max() + best for own, best in zip(within, by_run, strict=True)])
    explanation = "goes by " + " and ".join(["the source score"] * bool(runs.source.name) + evidence) + "."
    return Verdict(
        scores, explanation, ", and ".join(evidence), examples=count, used_labels=labels is not None
    )


def kernel_alignment(features: np.ndarray, labels: np.ndarray) -> float:
    """The correlation, over pairs of examples, between their features' cosine and having the same label."""
    directions, pairs = unit(features - features.mean(0)), np.triu_indices(len(labels), 1)
    cosines, is_same = (directions @ directions.T)[pairs], (labels[:, None] == labels)[pairs]
    return float(unit(cosines - cosines.mean()) @ unit(is_same - is_same.mean()))
