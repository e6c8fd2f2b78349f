"""`Trajectories` in, a score for each checkpoint out. To add a rule, write its file and list it here."""

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import (
    abe,
    auto,
    outputs,
    paper,
    retention,
    source_only,
    transferability,
)
from neural_coherence._rules.rule import Rule

RULES: dict[str, Rule[Trajectories]] = {
    "auto": auto.RULE,
    "retention": retention.RULE,
    "paper": paper.WEIGHTED,
    "paper-unweighted": paper.UNWEIGHTED,
    "abe": abe.RULE,
    "source-val": source_only.SOURCE_VALIDATION,
    "last": source_only.LAST,
    "entropy": outputs.ENTROPY,
    "nuclear-norm": outputs.NUCLEAR_NORM,
    "rankme": outputs.RANKME,
    "target-val": outputs.TARGET_VALIDATION,
    "nce": transferability.NCE,
    "parc": transferability.PARC,
    "logme": transferability.LOGME,
}
