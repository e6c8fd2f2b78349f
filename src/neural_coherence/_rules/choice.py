"""One ranking, one resampling and one explanation, for checkpoints and datasets alike."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from neural_coherence._display.text import Facts, Printable
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import TARGET
from neural_coherence._rules.rule import Verdict

RESAMPLES = 20
FEWEST_TO_HALVE = 3


@dataclass(frozen=True)
class Candidate:
    """Something that can be picked."""

    name: str
    path: str | None = None
    preference: int = 0  # its place by the source alone, from 0, which settles ties
    unavailable: str | None = None  # why it ranks last, whatever its score


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Printable, ABC):
    """A verdict on some candidates. Print it for the reasons."""

    method: str
    candidates: Sequence[Candidate]
    verdict: Verdict

    WEAK: ClassVar[float]  # a pick that holds on a smaller share of the halves is called weak

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The candidates' indices, best first."""
        return self._order(self.verdict)

    @cached_property
    def halves(self) -> tuple[Verdict, ...]:
        """The verdicts on halves of the target examples, which vary about as much as fresh sets would."""
        halves = halves_of(self._groups if self.verdict.examples != 0 else 0)
        return tuple(replace(one, parts={}) for one in self._judge(halves)) if halves else ()

    @cached_property
    def stability(self) -> float | None:
        """The share of `halves` on which the pick holds."""
        return sum(map(self._holds, self.halves)) / len(self.halves) if self.halves else None

    @property
    def warnings(self) -> tuple[Note, ...]:
        """Reasons for doubt."""
        doubts = (*self.verdict.warnings, *self._doubts())
        return doubts if any(one.kind == Kind.TIE for one in doubts) else (*doubts, *self._weakness())

    @property
    @abstractmethod
    def target(self) -> str:
        """The target's name."""

    @property
    @abstractmethod
    def examples(self) -> Domain:
        """What the target's examples did to a model."""

    @property
    @abstractmethod
    def notes(self) -> tuple[Note, ...]:
        """What was assumed."""

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        lists = {"warnings": list(map(str, self.warnings)), "notes": list(map(str, self.notes))}
        return {"method": self.method, "target": self.target, "stability": self.stability, **lists}

    def facts(self) -> Facts:
        return [
            ("Target", self.target * (self.target != TARGET)),
            *self._details(),
            *(("Note", note) for note in self.notes),
            *(("Warning", warning) for warning in self.warnings),
        ]

    @property
    def _groups(self) -> int:
        return self.examples.groups

    @abstractmethod
    def _judge(self, halves: Sequence[Sequence[int]]) -> Iterator[Verdict]:
        """The same rule on each of these sets of groups on which it is defined."""

    @abstractmethod
    def _details(self) -> Facts: ...

    @abstractmethod
    def _doubts(self) -> Iterator[Note]: ...

    @abstractmethod
    def _unsteadiness(self) -> str: ...

    def _order(self, verdict: Verdict) -> tuple[int, ...]:
        keys = np.array([(one.preference, bool(one.unavailable)) for one in self.candidates])
        return tuple(np.lexsort((keys[:, 0], -verdict.scores, keys[:, 1])).tolist())

    def _holds(self, verdict: Verdict) -> bool:
        if verdict.rounds:
            return all(one.margin > 0 for one in verdict.rounds if one.winner == self.order[0])
        return self._order(verdict)[0] == self.order[0]

    def _weakness(self) -> Iterator[Note]:
        count = self.examples.count or FEWEST_TO_HALVE
        if self.stability is not None and self.stability < self.WEAK:
            yield Note(
                Kind.WEAK, f"The evidence is weak: {self._unsteadiness()}. More examples would steady it."
            )
        elif self.verdict.examples != 0 and count < FEWEST_TO_HALVE:
            yield Note(
                Kind.WEAK,
                "The evidence is weak: with fewer than 3 target examples the pick cannot be cross-checked.",
            )


def halves_of(count: int) -> list[Sequence[int]]:
    size = math.ceil(count / 2)
    if count < FEWEST_TO_HALVE:
        return []
    if math.comb(count, size) <= RESAMPLES:
        return list(itertools.combinations(range(count), size))
    generator = np.random.default_rng(0)
    return [generator.permutation(count)[:size].tolist() for _ in range(RESAMPLES)]
