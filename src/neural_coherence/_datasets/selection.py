"""The chosen dataset, with what is needed to judge it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neural_coherence._datasets.evidence import TargetEvidence
from neural_coherence._datasets.rules import RULES, Pair, Tournament, best_share
from neural_coherence._display.table import Table
from neural_coherence._display.text import Facts, as_html, as_text, counted
from neural_coherence._trajectories import TARGET

WEAK = 0.75  # a pick that holds in fewer resamples than this is called weak


@dataclass(frozen=True)
class Comparison:
    winner: str
    loser: str
    margin: float  # in the rule's own units; 0 is a tie
    stability: float | None  # the share of halves of the target examples that give the same winner


@dataclass(frozen=True, eq=False, repr=False)
class DatasetSelection:
    """The dataset to pre-train on. Print it for the reasons."""

    method: str
    ranking: tuple[str, ...]  # best first; in a tournament, the later a candidate lost, the higher it is
    _pairs: Sequence[Pair]
    evidence: TargetEvidence  # the measurements that the rule was given

    @property
    def name(self) -> str:
        return self.ranking[0]

    @cached_property
    def comparisons(self) -> tuple[Comparison, ...]:
        """The winner against each other candidate, or a tournament's rounds in their order."""
        margins = RULES[self.method].margins(self.evidence, self._pairs)
        shares = self._held.mean(0).tolist() if len(self._held) else [None] * len(margins)
        rows = zip(self._pairs, margins, shares, strict=True)
        return tuple(Comparison(*pair, margin, share) for pair, margin, share in rows)

    @property
    def stability(self) -> float | None:
        """The share of halves of the target examples on which the pick wins all its comparisons again.

        None with fewer than 3 target examples.
        """
        won = [winner == self.name for winner, _ in self._pairs]
        return float(self._held[:, won].all(1).mean()) if len(self._held) else None

    @cached_property
    def resampled(self) -> np.ndarray:
        """[half, comparison]: the margins from each of up to 20 halves of the target examples."""
        margins = [RULES[self.method].margins(half, self._pairs) for half in self.evidence.halves()]
        return np.reshape(margins, (-1, len(self._pairs)))

    @cached_property
    def mixture(self) -> dict[str, float]:
        """An estimate of the best mixture of the first two. It takes no further training."""
        share = best_share(self.evidence, *self.ranking[:2])
        return {self.ranking[0]: share, self.ranking[1]: 1 - share}

    @property
    def trials(self) -> tuple[str, ...]:
        """The mixtures whose models the ranking rests on."""
        return tuple(map(str, sorted(self.evidence.readings)))

    @property
    def left_out(self) -> dict[str, str]:
        """The mixtures whose trainings failed, and why."""
        return {str(mixture): why for mixture, why in self.evidence.trials.failed.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed about the examples."""
        trials = self.evidence.trials.done.values()
        return tuple(dict.fromkeys(note for trial in trials for note in trial.header.notes))

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self._doubts(), *(f"Left out {mixture}: {why}" for mixture, why in self.left_out.items()))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `ncoh select-data --json` prints them."""
        return {
            "name": self.name,
            "method": self.method,
            "target": self.evidence.target,
            "ranking": list(self.ranking),
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "stability": self.stability,
            "mixture": self.mixture,
            "trials": list(self.trials),
            "left_out": self.left_out,
            "warnings": list(self.warnings),
            "notes": list(self.notes),
        }

    def to_table(self) -> Table:
        """A row for each candidate, best first, with the comparison that it lost."""
        lost = {one.loser: one for one in self.comparisons}
        columns = {"lost_to": "winner", "margin": "margin", "stability": "stability"}
        return Table(
            name=list(self.ranking),
            rank=list(range(1, len(self.ranking) + 1)),
            **{
                column: [None, *(getattr(lost[name], field) for name in self.ranking[1:])]
                for column, field in columns.items()
            },
        )

    def __repr__(self) -> str:
        return f"DatasetSelection(method={self.method!r}, ranking={self.ranking!r})"

    def __str__(self) -> str:
        return as_text(self._facts())

    def _repr_html_(self) -> str:
        return as_html(self._facts())

    def _facts(self) -> Facts:
        target, examples = self.evidence.target, counted(self.evidence.count or 0, "target example")
        return [
            ("Target", target * (target != TARGET)),
            ("Pick", self.name),
            ("Rule", f"{self.method}, from {examples} and {len(self.trials)} models"),
            ("Ranking", ", ".join(self.ranking)),
            *(("Compared" * (not index), _described(one)) for index, one in enumerate(self.comparisons)),
            ("Mixture", " + ".join(f"{share:.0%} {name}" for name, share in self.mixture.items())),
            *(("Note", note) for note in self.notes),
            *(("Warning", warning) for warning in self.warnings),
        ]

    @property
    def _held(self) -> np.ndarray:
        """[half, comparison]: whether it has the same winner there."""
        return self.resampled > 0

    def _doubts(self) -> Iterator[str]:
        if tied := [one.loser for one in self.comparisons if one.winner == self.name and not one.margin]:
            yield f"{self.name} ties with {', '.join(tied)}, so the order of their names decided."
        elif self.stability is None:
            yield "The evidence is weak: with fewer than 3 target examples the pick cannot be cross-checked."
        elif self.stability < WEAK:
            yield (
                f"The evidence is weak: the pick holds on {self.stability:.0%} of the halves of the target "
                "examples. More examples would steady it."
            )
        if isinstance(RULES[self.method], Tournament):
            for pair in self._pairs:
                if len(self.evidence.line(*pair)) == 2:
                    yield f"No mixture of {' and '.join(pair)} has a model, so their line is only its ends."


def _described(one: Comparison) -> str:
    held = "" if one.stability is None else f", holds on {one.stability:.0%} of halves"
    return f"{one.winner} over {one.loser} by {one.margin:.3g}{held}"
