"""A ranking of datasets: from briefly trained models' moments (Eq. 6), or from a pretrained encoder."""

from neural_coherence._rules.datasets import nearest, pretrained, tournament
from neural_coherence._rules.datasets.encodings import EncoderEvidence
from neural_coherence._rules.datasets.trials import TrialEvidence
from neural_coherence._rules.rule import Rule

DATASET_RULES: dict[str, Rule[TrialEvidence]] = {
    "auto": nearest.RULE,
    "nearest": nearest.RULE,
    "paper": tournament.PAPER,
    "pearson": tournament.PEARSON,
}
ENCODER_RULES: dict[str, Rule[EncoderEvidence]] = {"auto": pretrained.RULE, "cosine": pretrained.COSINE}
