"""Selection rules: `Trajectories` in, a score for each checkpoint out. NumPy only."""

from neural_coherence._methods import abe, paper, retention, source_only
from neural_coherence._methods.rule import Rule

RULES: dict[str, Rule] = {
    "auto": retention.RULE,
    "retention": retention.RULE,
    "paper": paper.WEIGHTED,
    "paper-unweighted": paper.UNWEIGHTED,
    "abe": abe.RULE,
    "source-val": source_only.SOURCE_VALIDATION,
    "last": source_only.LAST,
}
