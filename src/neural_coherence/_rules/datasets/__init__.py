"""Briefly trained models' moments in, a ranking of their datasets out (Eq. 6)."""

from neural_coherence._rules.datasets import nearest, tournament
from neural_coherence._rules.datasets.evidence import DatasetEvidence
from neural_coherence._rules.rule import Rule

DATASET_RULES: dict[str, Rule[DatasetEvidence]] = {
    "auto": nearest.RULE,
    "nearest": nearest.RULE,
    "paper": tournament.PAPER,
    "pearson": tournament.PEARSON,
}
