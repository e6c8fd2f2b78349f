"""A rule's pick among datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from neural_coherence._display.table import Table
from neural_coherence._display.text import Facts, counted
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Kind, Note
from neural_coherence._rules.choice import Choice
from neural_coherence._rules.datasets.encodings import EncoderEvidence
from neural_coherence._rules.datasets.evidence import Evidence
from neural_coherence._rules.datasets.remoteness import FAR
from neural_coherence._rules.datasets.trials import TrialEvidence
from neural_coherence._rules.rule import Rule, Verdict


@dataclass(frozen=True)
class Comparison:
    winner: str
    loser: str
    margin: float  # in the rule's own units; 0 is a tie
    stability: float | None  # the share of halves of the target examples that give the same winner


@dataclass(frozen=True, eq=False, repr=False)
class DatasetSelection(Choice):
    """The dataset to pre-train on, from `select_dataset`. Print it for the reasons."""

    evidence: Evidence
    _rule: Rule[Any]

    WEAK = 0.75

    @property
    def name(self) -> str:
        return self.ranking[0]

    @property
    def ranking(self) -> tuple[str, ...]:
        """Best first. In a tournament, the later a candidate lost, the higher it is."""
        return tuple(self.candidates[index].name for index in self.order)

    @property
    def scores(self) -> dict[str, float]:
        """In the rule's own units, best first."""
        return {self.candidates[index].name: float(self.verdict.scores[index]) for index in self.order}

    @cached_property
    def comparisons(self) -> tuple[Comparison, ...]:
        """The winner against each other candidate, or a tournament's rounds in their order."""
        names, rounds = self.evidence.names, self.verdict.rounds
        held = (self.resampled > 0).mean(0).tolist() if self.halves else [None] * len(rounds)
        return tuple(
            Comparison(names[one.winner], names[one.loser], one.margin, share)
            for one, share in zip(rounds, held, strict=True)
        )

    @property
    def resampled(self) -> np.ndarray:
        """[half, comparison]: the margins from each of up to 20 halves of the target examples."""
        margins = [[one.margin for one in half.rounds] for half in self.halves]
        return np.reshape(margins, (-1, len(self.verdict.rounds)))

    @cached_property
    def mixture(self) -> dict[str, float]:
        """An estimate of the best mixture of the first two. It takes no further training."""
        share = self.evidence.best_share(*self.order[:2])
        return {self.ranking[0]: share, self.ranking[1]: 1 - share}

    @property
    def trials(self) -> tuple[str, ...]:
        """The mixtures whose models the ranking rests on."""
        return tuple(map(str, sorted(self.evidence.used))) if isinstance(self.evidence, TrialEvidence) else ()

    @property
    def encoder(self) -> str | None:
        """The pretrained network that the ranking rests on instead."""
        return self.evidence.found.encoder if isinstance(self.evidence, EncoderEvidence) else None

    @cached_property
    def remoteness(self) -> dict[str, float]:
        """How far the target lies from each candidate. Their own examples lie at up to about 1."""
        found = self.evidence.remoteness()
        return {} if found is None else dict(zip(self.ranking, found[list(self.order)].tolist(), strict=True))

    @property
    def near(self) -> bool | None:
        """Whether any candidate is like the target. If none is, the ranking means little."""
        return min(self.remoteness.values()) <= FAR if self.remoteness else None

    @property
    def left_out(self) -> dict[str, str]:
        """The mixtures whose trainings failed, and why."""
        failed = self.evidence.trials.failed if isinstance(self.evidence, TrialEvidence) else {}
        return {str(mixture): why for mixture, why in failed.items()}

    @property
    def target(self) -> str:
        return self.evidence.target

    @property
    def examples(self) -> Domain:
        return self.evidence.examples

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.evidence.notes

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "ranking": list(self.ranking),
            "comparisons": list(map(asdict, self.comparisons)),
            "mixture": self.mixture,
            "near": self.near,
            "remoteness": self.remoteness,
            "encoder": self.encoder,
            "trials": list(self.trials),
            "left_out": self.left_out,
            **super().to_dict(),
        }

    def to_table(self) -> Table:
        """A row for each candidate, best first, with the comparison that it lost."""
        lost = {one.loser: one for one in self.comparisons}
        columns = {"lost_to": "winner", "margin": "margin", "stability": "stability"}
        table = Table(name=list(self.ranking), rank=list(range(1, len(self.ranking) + 1)))
        for column, attribute in columns.items():
            table[column] = [None, *(getattr(lost[name], attribute) for name in self.ranking[1:])]
        return table

    def __repr__(self) -> str:
        return f"DatasetSelection(method={self.method!r}, ranking={self.ranking!r})"

    @property
    def _groups(self) -> int:
        return len(self.evidence.rows)

    def _judge(self, halves: Sequence[Sequence[int]]) -> Iterator[Verdict]:
        groups = self.evidence.rows
        for half in halves:
            evidence = replace(self.evidence, groups=[groups[i] for i in half], rounds=self.verdict.rounds)
            yield self._rule.judge(evidence, "new")

    def _details(self) -> Facts:
        examples = counted(self.examples.count or 0, "target example")
        basis = (
            f"under {self.encoder}, with no training" if self.encoder else f"and {len(self.trials)} models"
        )
        far = self.near is False  # then a steady margin would only pass for confidence
        distances = ", ".join(f"{name} {one:.1f}" for name, one in self.remoteness.items())
        yield "Pick", self.name + ", but no candidate is near the target" * far
        yield "Rule", f"{self.method}, from {examples} {basis}"
        yield "Ranking", ", ".join(self.ranking)
        yield "Remoteness", distances and f"{distances} (their own examples reach about 1)"
        if not far:
            yield from (
                ("Compared" * (not index), _described(one)) for index, one in enumerate(self.comparisons)
            )
            yield "Mixture", " + ".join(f"{share:.0%} {name}" for name, share in self.mixture.items())

    def _unsteadiness(self) -> str:
        return f"the pick holds on {self.stability:.0%} of the halves of the target examples"

    def _doubts(self) -> Iterator[Note]:
        if self.near is False:
            yield Note(
                Kind.NO_EVIDENCE,
                f"The target lies over {FAR:g} times as far from every candidate as their own examples "
                "do, so the ranking means little. Check the target's data, or add a candidate like it.",
            )
        if tied := [one.loser for one in self.comparisons if one.winner == self.name and not one.margin]:
            yield Note(
                Kind.TIE, f"{self.name} ties with {', '.join(tied)}, so the order of their names decided."
            )
        yield from (
            Note(Kind.LEFT_OUT, f"Left out {mixture}: {why}") for mixture, why in self.left_out.items()
        )


def _described(one: Comparison) -> str:
    held = "" if one.stability is None else f", holds on {one.stability:.0%} of halves"
    return f"{one.winner} over {one.loser} by {one.margin:.3g}{held}"
