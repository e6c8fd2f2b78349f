"""What a pick rests on, so that the page never passes context off as evidence."""

from enum import Enum, auto

import numpy as np

from neural_coherence._errors import CoherenceError
from neural_coherence._methods import RULES, consensus, retention
from neural_coherence._methods.auto import SMOOTHING
from neural_coherence._methods.standing import standing, trend
from neural_coherence._selection import Selection

NEEDS_SOURCE = "it needs the source's moments, which this sweep left out"


class Basis(Enum):
    SOURCE = auto()  # the target had no say
    CONSENSUS = auto()
    SPREAD = auto()
    DIVERGENCE = auto()
    OUTPUTS = auto()  # some other score of the predictions or the last features


def basis_of(choice: Selection) -> Basis:
    rule = RULES[choice.method]
    if not rule.reads_target or retention.NO_SPREAD in choice.warnings:
        return Basis.SOURCE
    if not _reads_source(choice, choice.method):
        return Basis.CONSENSUS if choice.method == "auto" else Basis.OUTPUTS
    return Basis.SPREAD if choice.method in ("auto", "retention") else Basis.DIVERGENCE


def metric_of(choice: Selection) -> str:
    """Its name, which must not be taken for a score on the target."""
    metric = choice.run.header.metric or "score"
    return metric if "source" in metric else f"source {metric}"


def smooths_source(choice: Selection) -> bool:
    return (choice.method, choice.head) == ("auto", "new")


def layers_decided(choice: Selection, basis: Basis) -> bool:
    """Not where the pick won on the source alone, whichever layers lean its way."""
    return basis is Basis.DIVERGENCE or (basis is Basis.SPREAD and score_parts(choice)[1][choice.index] > 0)


def score_parts(choice: Selection) -> tuple[np.ndarray, np.ndarray]:
    """[T] twice: what the source and the target add to a score of consensus or of spread.

    Both are 0 at source validation's pick.
    """
    run = choice.run
    source = trend(run, SMOOTHING) if smooths_source(choice) else standing(run)
    target = choice.scores - source
    return source - source[run.source_best], target - target[run.source_best]


def agreements(choice: Selection) -> tuple[np.ndarray, np.ndarray]:
    """[n, T]: each example's agreement with the run's consensus, and [n]: the class that this favours."""
    logits = choice.run.target_domain.logits
    assert logits is not None
    guess = consensus.guessed_labels(logits, standing(choice.run))
    return consensus.agreement(logits, guess).T, guess.argmax(1)


def every_pick(choice: Selection) -> tuple[dict[str, int], dict[str, list[str]]]:
    """The index that each rule picks, and the rules that cannot pick, by the reason."""
    picks: dict[str, int] = {}
    undefined: dict[str, list[str]] = {}
    for method, rule in RULES.items():
        try:
            picks[method] = Selection(choice.run, method, choice.head, rule(choice.run, choice.head)).index
        except CoherenceError as error:
            is_narrow = _reads_source(choice, method) and not choice.run.has_source
            undefined.setdefault(NEEDS_SOURCE if is_narrow else str(error), []).append(method)
    return picks, undefined


def _reads_source(choice: Selection, method: str) -> bool:
    return RULES[method].reads_source_moments(choice.head, choice.run.target_domain.logits is not None)
