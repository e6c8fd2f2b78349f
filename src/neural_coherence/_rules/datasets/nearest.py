"""The dataset whose moments lie nearest to the target's, under the unmixed models alone."""

import numpy as np

from neural_coherence._rules.datasets.evidence import ranked
from neural_coherence._rules.datasets.trials import TrialEvidence
from neural_coherence._rules.rule import Head, Rule, Verdict

EXPLANATION = (
    "ranks the datasets by how near their activations lie to the target's, over all layers of models that "
    "were trained briefly on each."
)


def judge(evidence: TrialEvidence, head: Head) -> Verdict:
    distances = np.abs(evidence.offsets).mean((1, 3))
    return ranked(-distances.mean(1), EXPLANATION, {"distances": distances}, evidence)


RULE = Rule(judge)
