"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from neural_coherence._errors import CoherenceError, UndefinedRuleError
from neural_coherence._results.notes import Note

Head = Literal["reuse", "new"]
Evidence = TypeVar("Evidence")


class Round(NamedTuple):
    """One comparison of two candidates, by their indices. A positive margin is the first one's."""

    winner: int
    loser: int
    margin: float


@dataclass(frozen=True)
class Verdict:
    """A rule's scores, with all that is needed to explain them."""

    scores: np.ndarray  # [candidate]; the highest wins
    explanation: str  # what the rule did, to follow "The rule NAME"
    evidence: str = ""  # what a rule with several ways went by
    parts: Mapping[str, np.ndarray] = field(default_factory=dict)  # the report draws those that it knows
    rounds: Sequence[Round] = ()  # of a rule that compares in pairs
    layer_weights: np.ndarray | None = None  # [layer]: how much each speaks for the pick
    layers_decided: bool = False  # otherwise they are only context
    examples: int | None = None  # how many of the target's had a say, where that need not be all
    used_labels: bool = False  # the target's
    warnings: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Rule(Generic[Evidence]):
    """`judge` raises `UndefinedRuleError` if the evidence lacks what it needs."""

    judge: Callable[[Evidence, Head], Verdict]
    # Given the head and whether the model has outputs. A sweep for this rule alone may then skip the source.
    reads_source_moments: Callable[[Head, bool], bool] = lambda head, has_outputs: True
    # How many mixtures it has trained at most, given the numbers of datasets and of targets.
    mixtures: Callable[[int, int], int] = lambda candidates, targets: 0


@contextmanager
def defined(method: str) -> Iterator[None]:
    """Around a rule's `judge`, whose error says only what it lacks."""
    try:
        yield
    except UndefinedRuleError as error:
        advice = " Use method auto." * (method != "auto")
        raise UndefinedRuleError(f"The rule {method} is undefined here: {error}.{advice}") from None


def rule_named(method: str, rules: Mapping[str, Rule[Evidence]], head: str = "reuse") -> Rule[Evidence]:
    if method not in rules:
        raise CoherenceError(f"There is no method {method!r}. Choose from: {', '.join(rules)}.")
    if head not in get_args(Head):
        raise CoherenceError(f"head must be 'reuse' or 'new', not {head!r}.")
    return rules[method]
