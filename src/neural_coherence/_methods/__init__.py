"""Selection rules: `Trajectories` in, a score for each checkpoint out. NumPy only."""

from neural_coherence._methods import (
    abe,
    auto,
    logme,
    nce,
    paper,
    parc,
    predictions,
    rankme,
    retention,
    source_only,
    target_val,
)
from neural_coherence._methods.rule import Rule

RULES: dict[str, Rule] = {
    "auto": auto.RULE,
    "retention": retention.RULE,
    "paper": paper.WEIGHTED,
    "paper-unweighted": paper.UNWEIGHTED,
    "abe": abe.RULE,
    "source-val": source_only.SOURCE_VALIDATION,
    "last": source_only.LAST,
    "entropy": predictions.ENTROPY,
    "nuclear-norm": predictions.NUCLEAR_NORM,
    "rankme": rankme.RULE,
    "target-val": target_val.RULE,
    "nce": nce.RULE,
    "parc": parc.RULE,
    "logme": logme.RULE,
}
