"""A rule's pick among the checkpoints of a run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from neural_coherence._display.table import Table
from neural_coherence._display.text import Facts, counted, first_of
from neural_coherence._errors import CoherenceError, UndefinedRuleError
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import GONE, Trajectories
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.source_only import by_source
from neural_coherence._rules.choice import Candidate, Choice
from neural_coherence._rules.rule import Head, Verdict

FEW_CHECKPOINTS = 5
SHOWN = 5


def candidates_of(run: Trajectories) -> list[Candidate]:
    stale = run.stale()
    if len(stale) == len(run) and set(stale.values()) != {GONE}:
        raise CoherenceError(
            f"The run's checkpoints, such as {run.paths[0]}, have been overwritten since they were "
            "measured. Measure the run again."
        )
    places = np.lexsort((np.arange(len(run)) != run.source_best, -run.oriented_score)).argsort().tolist()
    rows = enumerate(zip(run.steps.tolist(), run.paths, places, strict=True))
    return [Candidate(f"step {step}", path, place, stale.get(index)) for index, (step, path, place) in rows]


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Choice):
    """The chosen checkpoint, from `select_checkpoint`. Print it for the reasons."""

    run: Trajectories
    head: Head

    WEAK = 0.5

    @property
    def index(self) -> int:
        """The pick's position in `run.steps`."""
        return self.order[0]

    @property
    def step(self) -> int:
        return int(self.run.steps[self.index])

    @property
    def path(self) -> str | None:
        return self.run.paths[self.index]

    @property
    def scores(self) -> np.ndarray:
        """The rule's score of each checkpoint; higher is better."""
        return self.verdict.scores

    @property
    def evidence(self) -> str:
        """What a rule with several ways went by, in words. Empty for the other rules."""
        return self.verdict.evidence

    @property
    def ranking(self) -> tuple[int, ...]:
        """Indices of all checkpoints, best first."""
        return self.order

    @property
    def to_average(self) -> tuple[int, ...]:
        """Indices of the checkpoints that `average` takes by default. More would lie too far apart."""
        best = self.order[: min(5, max(2, round(len(self.run) / 4)))]
        return tuple(index for index in best if not self.candidates[index].unavailable) or best

    @cached_property
    def source_val(self) -> "Selection":
        """What source validation picks."""
        return replace(self, method="source-val", verdict=by_source(self.run), head="reuse")

    @property
    def layers(self) -> dict[str, float]:
        """The layers that speak for the pick over source validation's, with their shares, largest first."""
        weights = self.verdict.layer_weights
        if weights is None or self.index == self.run.source_best:
            return {}
        total = weights[weights > 0].sum()
        return {self.run.layers[i]: float(weights[i] / total) for i in np.argsort(-weights) if weights[i] > 0}

    @cached_property
    def resampled(self) -> tuple[int, ...]:
        """The index picked from each of up to 20 halves of the target examples.

        Empty when the target had no say, or when fewer than 3 examples were recorded one by one.
        """
        return tuple(self._order(half)[0] for half in self.halves)

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Whether the target has shifted, and how well source validation's pick will do on it."""
        return self.run.diagnosis

    @property
    def target(self) -> str:
        return self.run.targets[0]

    @property
    def examples(self) -> Domain:
        return self.run.target_domain

    @property
    def notes(self) -> tuple[Note, ...]:
        unused = Note(Kind.LABELS, f"The rule {self.method} has no use for these target labels.")
        return (
            *self.run.header.notes,
            *(self.diagnosis.notes if self.diagnosis else ()),
            *[unused] * (self.examples.labels is not None and not self.verdict.used_labels),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **self._row(self.index),
            "source_val": self._row(self.source_val.index),
            "ranking": list(map(self._row, self.order)),
            "diagnosis": self.diagnosis and self.diagnosis.to_dict(),
            "task": self.run.header.task,
            "evidence": self.evidence or None,
            "layers": self.layers,
            "skipped": list(self.run.header.skipped),
            **super().to_dict(),
        }

    def to_table(self) -> Table:
        """A row for each checkpoint, in training order. `rank` is 1 for the pick."""
        indices = range(len(self.run))
        rows = list(map(self._row, indices))
        return Table(
            {column: [row[column] for row in rows] for column in ("step", "path", "source_score", "score")},
            rank=(np.argsort(self.order) + 1).tolist(),
            resampled=[self.resampled.count(index) if self.resampled else None for index in indices],
        )

    def __repr__(self) -> str:
        return f"Selection(method={self.method!r}, step={self.step}, path={self.path!r})"

    def _judge(self, halves: Sequence[Sequence[int]]) -> Iterator[Verdict]:
        for half in self.examples.subsets(halves):
            with suppress(UndefinedRuleError):
                yield RULES[self.method].judge(
                    replace(self.run, target_domains={self.target: half}), self.head
                )

    def _details(self) -> Facts:
        run, count, usual = self.run, self.examples.count, self.source_val.index
        basis = (
            f"from {counted(self.verdict.examples or count, 'target example')}" if count else "from moments"
        )
        if count and (self.verdict.examples or count) < count:
            basis += f", a sample of the {count:,}"
        held = f"holds on {self.resampled.count(self.index)} of {len(self.halves)} halves of the examples"
        return [
            ("Pick", self.described(self.index)),
            *(self.diagnosis.findings() if self.diagnosis else ()),
            ("Task", f"{run.header.task} ({run.header.task_origin})" * bool(run.header.task_origin)),
            ("Rule", f"{self.method}, {basis}, among {len(run)} checkpoints"),
            ("Evidence", self.evidence),
            ("Source val", "the same" if self.index == usual else self.described(usual)),
            ("Ranking", "steps " + first_of([str(run.steps[index]) for index in self.order], SHOWN)),
            ("Layers", first_of([f"{layer} ({share:.0%})" for layer, share in self.layers.items()], 3)),
            ("Stability", held * bool(self.halves)),
            *(("Skipped", line) for line in run.header.skipped[:SHOWN]),
        ]

    def _unsteadiness(self) -> str:
        steps = self.run.steps[list(self.resampled)]
        return f"other halves of the target examples pick steps {steps.min()} to {steps.max()}"

    def _doubts(self) -> Iterator[Note]:
        run = self.run
        if run.source_score is None:
            yield Note(
                Kind.NO_SCORE,
                "There is no source score, so the last checkpoint was assumed to be best on the source. "
                "Pass the scores, or labelled source examples (for a classifier, with all of its classes).",
            )
        elif unscored := int((~np.isfinite(run.source_score)).sum()):
            yield Note(
                Kind.NO_SCORE,
                f"{unscored} of {len(run)} checkpoints have no source score; their neighbours' stand in.",
            )
        if len(run) < FEW_CHECKPOINTS:
            yield Note(Kind.WEAK, f"The evidence is weak: {len(run)} checkpoints hardly make a trajectory.")
        yield from gaps_in(run, self.candidates)

    def _row(self, index: int) -> dict[str, Any]:
        scores = self.run.source_score
        return {
            "path": self.run.paths[index],
            "step": int(self.run.steps[index]),
            "index": index,
            "score": finite(self.scores[index]),
            "source_score": None if scores is None else finite(scores[index]),
        }

    def described(self, index: int) -> str:
        candidate, score = self.candidates[index], self._row(index)["source_score"]
        facts = candidate.name + (
            "" if score is None else f", {self.run.header.metric or 'source score'} {score:.4g}"
        )
        return f"{candidate.path}  ({facts})" if candidate.path else facts


def gaps_in(run: Trajectories, candidates: Sequence[Candidate]) -> Iterator[Note]:
    """The checkpoints that took no part in the choice."""
    if expected := run.header.expected:
        yield Note(
            Kind.UNFINISHED, f"The sweep is unfinished: {len(run)} of {expected} checkpoints. Run it again."
        )
    stale = [f"{one.path}: {one.unavailable}" for one in candidates if one.unavailable]
    if len(stale) == len(run):
        stale.clear()
        yield Note(
            Kind.UNCHECKED,
            "The run's checkpoints are not on this machine, so they were not checked for changes.",
        )
    yield from (Note(Kind.LEFT_OUT, f"Left out {line}") for line in (*run.header.left_out, *stale))


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
