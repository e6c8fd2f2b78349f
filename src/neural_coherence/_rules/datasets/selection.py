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
from neural_coherence._rules.datasets import DATASET_RULES
from neural_coherence._rules.datasets.evidence import DatasetEvidence
from neural_coherence._rules.datasets.nearest import best_share
from neural_coherence._rules.rule import Verdict


@dataclass(frozen=True)
class Comparison:
    winner: str
    loser: str
    margin: float  # in the rule's own units; 0 is a tie
    stability: float | None  # the share of halves of the target examples that give the same winner


@dataclass(frozen=True, eq=False, repr=False)
class DatasetSelection(Choice):
    """The dataset to pre-train on, from `select_dataset`. Print it for the reasons."""

    evidence: DatasetEvidence

    WEAK = 0.75

    @property
    def name(self) -> str:
        return self.ranking[0]

    @property
    def ranking(self) -> tuple[str, ...]:
        """Best first. In a tournament, the later a candidate lost, the higher it is."""
        return tuple(self.candidates[index].name for index in self.order)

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
        share = best_share(self.evidence, *self.order[:2])
        return {self.ranking[0]: share, self.ranking[1]: 1 - share}

    @property
    def trials(self) -> tuple[str, ...]:
        """The mixtures whose models the ranking rests on."""
        return tuple(map(str, sorted(self.evidence.used)))

    @property
    def left_out(self) -> dict[str, str]:
        """The mixtures whose trainings failed, and why."""
        return {str(mixture): why for mixture, why in self.evidence.trials.failed.items()}

    @property
    def target(self) -> str:
        return self.evidence.target

    @property
    def examples(self) -> Domain:
        return self.evidence.domain(self.evidence.unmixed[0])

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(
            dict.fromkeys(note for trial in self.evidence.trials.done.values() for note in trial.notes)
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "ranking": list(self.ranking),
            "comparisons": list(map(asdict, self.comparisons)),
            "mixture": self.mixture,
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
        return self.examples.groups or len(self.evidence.groups or ())

    def _judge(self, halves: Sequence[Sequence[int]]) -> Iterator[Verdict]:
        groups = range(self._groups) if self.evidence.groups is None else self.evidence.groups
        for half in halves:
            evidence = replace(self.evidence, groups=[groups[i] for i in half], rounds=self.verdict.rounds)
            yield DATASET_RULES[self.method].judge(evidence, "new")

    def _details(self) -> Facts:
        examples = counted(self.examples.count or 0, "target example")
        return [
            ("Pick", self.name),
            ("Rule", f"{self.method}, from {examples} and {len(self.trials)} models"),
            ("Ranking", ", ".join(self.ranking)),
            *(("Compared" * (not index), _described(one)) for index, one in enumerate(self.comparisons)),
            ("Mixture", " + ".join(f"{share:.0%} {name}" for name, share in self.mixture.items())),
        ]

    def _unsteadiness(self) -> str:
        return f"the pick holds on {self.stability:.0%} of the halves of the target examples"

    def _doubts(self) -> Iterator[Note]:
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
