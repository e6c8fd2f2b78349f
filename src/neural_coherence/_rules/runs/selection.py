"""A rule's pick among several runs, and their ranking."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from neural_coherence._display.table import Table
from neural_coherence._display.text import Facts, counted, first_of
from neural_coherence._errors import UndefinedRuleError, about
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.selection import Selection, candidates_of, finite, gaps_in
from neural_coherence._rules.choice import Choice
from neural_coherence._rules.rule import Head, Verdict, defined
from neural_coherence._rules.runs.comparison import Comparison
from neural_coherence._rules.runs.rules import by_source, rule_among_runs

SHOWN = 10


def select_among(
    runs: Mapping[str, Trajectories], method: str, head: Head, left_out: Sequence[str] = ()
) -> "RunSelection":
    """Each run has the one target. `left_out` says which others could not be measured, and why."""
    rule, comparison = rule_among_runs(method), Comparison.of(runs, head)
    with defined(method):
        verdict = rule(comparison)
    candidates, gaps = [], list[Note]()
    for name, run in runs.items():
        with about(f"the run {name}"):
            own = candidates_of(run)
        gaps += [Note(one.kind, f"{name}: {one}") for one in gaps_in(run, own)]
        # A run that was measured on another machine competes like any other.
        is_elsewhere = all(one.unavailable for one in own)
        candidates += [replace(one, unavailable=None) if is_elsewhere else one for one in own]
    places = np.lexsort(
        (np.array([one.preference for one in candidates]), -comparison.source.prior)
    ).argsort()
    candidates = [replace(one, preference=int(at)) for one, at in zip(candidates, places, strict=True)]
    return RunSelection(method, candidates, verdict, runs, comparison, (*map(_left_out, left_out), *gaps))


def _left_out(line: str) -> Note:
    return Note(Kind.LEFT_OUT, f"Left out the run {line}")


@dataclass(frozen=True, eq=False, repr=False)
class RunSelection(Choice):
    """The chosen run and checkpoint, from `select_checkpoint` on several runs. Print it for the reasons."""

    runs: Mapping[str, Trajectories]
    comparison: Comparison
    gaps: Sequence[Note]  # the runs and checkpoints that took no part

    WEAK = 0.5

    @property
    def name(self) -> str:
        return self.ranking[0]

    @property
    def path(self) -> str | None:
        return self.within.path

    @property
    def step(self) -> int:
        return self.within.step

    @property
    def ranking(self) -> tuple[str, ...]:
        """The runs' names, best first."""
        return tuple(self._picks)

    @property
    def evidence(self) -> str:
        """What the rule went by, in words."""
        return self.verdict.evidence

    @cached_property
    def within(self) -> Selection:
        """The same ranking, of the chosen run's checkpoints alone."""
        run, start = self.runs[self.name], self.comparison.starts[[*self.runs].index(self.name)]
        own = slice(start, start + len(run))
        verdict = replace(self.verdict, scores=self.verdict.scores[own], parts={}, examples=0)
        return Selection(self.method, self.candidates[own], verdict, run, self.comparison.head)

    @cached_property
    def source_val(self) -> "RunSelection | None":
        """What source validation picks. None if the runs have no source scores in common."""
        if self.comparison.source.name is None:
            return None
        return replace(self, method="source-val", verdict=by_source(self.comparison))

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Of the chosen run, at its best checkpoint on the source."""
        return self.runs[self.name].diagnosis

    @property
    def target(self) -> str:
        return self.runs[self.name].targets[0]

    @property
    def examples(self) -> Domain:
        return self.comparison.examples

    @property
    def notes(self) -> tuple[Note, ...]:
        """Of the chosen run. Each of `runs` has its own."""
        return self.within.notes

    def to_dict(self) -> dict[str, Any]:
        usual = self.source_val and self.source_val._checkpoint(self.source_val.order[0])
        return {
            **self._checkpoint(self.order[0]),
            "source_val": usual,
            "ranking": self.rows,
            "diagnosis": self.diagnosis and self.diagnosis.to_dict(),
            "task": self.runs[self.name].header.task,
            "evidence": self.evidence or None,
            **super().to_dict(),
        }

    def to_table(self) -> Table:
        """A row for each run, best first, with its best checkpoint."""
        return Table({column: [row[column] for row in self.rows] for column in self.rows[0]})

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Those of `to_table`."""
        scores = np.array([self._by_run(one) for one in (self.verdict, *self.halves)])
        winners = [self.comparison.at(self._order(half)[0])[0] for half in self.halves]
        with np.errstate(invalid="ignore"):  # a rule may leave a whole run unscored
            behind = scores[:, :1] - scores
            errors = behind[1:].std(0) if self.halves else np.full(len(self.runs), np.nan)
        return [
            self._checkpoint(index)
            | {
                "behind": finite(behind[0, place]),
                "error": finite(errors[place]),
                "wins": winners.count(name) / len(winners) if winners else None,
                "expected": (found := self.runs[name].diagnosis) and found.score,
            }
            for place, (name, index) in enumerate(self._picks.items())
        ]

    def __repr__(self) -> str:
        return f"RunSelection(method={self.method!r}, name={self.name!r}, path={self.path!r})"

    def described(self) -> str:
        """The pick, in words."""
        step = f"step {self.step}" * (len(self.within.run) > 1 or self.path is None)
        return f"{self.name}: " + (f"{self.path}" + f"  ({step})" * bool(step) if self.path else step)

    def standings(self) -> Facts:
        """The ranking, in words."""
        for place, row in enumerate(self.rows[:SHOWN], 1):
            run, behind, error = self.runs[row["name"]], row["behind"], row["error"]
            parts = [f"step {row['step']}"] * (len(run) > 1)
            if row["source_score"] is not None:
                parts.append(f"{run.header.metric or 'source score'} {row['source_score']:.4g}")
            if "loss" in self.verdict.parts:
                parts.append(f"target loss {-row['score']:.4g}")
            if place > 1 and behind is not None and error is not None:
                parts.append(f"behind by {behind:.2g} ± {error:.2g}")
            if row["wins"] is not None:
                parts.append(f"first on {row['wins']:.0%} of halves")
            yield f"Rank {place}", row["name"] + f"  ({', '.join(parts)})" * bool(parts)
        if rest := self.ranking[SHOWN:]:
            yield "Then", first_of(rest, SHOWN)

    @cached_property
    def _picks(self) -> dict[str, int]:
        """Each run's best checkpoint, best first."""
        owners = self.comparison.owners[list(self.order)]
        firsts = np.sort(np.unique(owners, return_index=True)[1])
        return {self.comparison.at(self.order[place])[0]: self.order[place] for place in firsts}

    def _by_run(self, verdict: Verdict) -> np.ndarray:
        """[R]: the best scores, in the order of `ranking`."""
        usable = np.where([not one.unavailable for one in self.candidates], verdict.scores, -np.inf)
        best = np.maximum.reduceat(usable, self.comparison.starts)
        return np.asarray(best[self.comparison.owners[[*self._picks.values()]]])

    def _checkpoint(self, checkpoint: int) -> dict[str, Any]:
        name, index = self.comparison.at(checkpoint)
        run = self.runs[name]
        return {
            "name": name,
            "path": run.paths[index],
            "step": int(run.steps[index]),
            "score": finite(self.verdict.scores[checkpoint]),
            "source_score": None if run.source_score is None else finite(run.source_score[index]),
        }

    @property
    def _groups(self) -> int:
        counts = {run.target_domain.groups for run in self.runs.values()}
        return counts.pop() if len(counts) == 1 else 0

    def _judge(self, halves: Sequence[Sequence[int]]) -> Iterator[Verdict]:
        for half in self.comparison.subsets(halves):
            with suppress(UndefinedRuleError):
                yield rule_among_runs(self.method)(half)

    def _holds(self, verdict: Verdict) -> bool:
        return self.comparison.at(self._order(verdict)[0])[0] == self.name

    def _details(self) -> Facts:
        header, usual = self.runs[self.name].header, self.source_val
        examples = counted(self.verdict.examples or self.examples.count or 0, "target example")
        among = f"{counted(len(self.candidates), 'checkpoint')} of {counted(len(self.runs), 'run')}"
        yield "Pick", self.described()
        yield from self.diagnosis.findings() if self.diagnosis and self.comparison.head == "reuse" else ()
        yield "Task", f"{header.task} ({header.task_origin})" * bool(header.task_origin)
        yield "Rule", f"{self.method}, from {examples}, among {among}"
        yield "Evidence", self.evidence
        if usual:
            pick = "the same" if usual.order[0] == self.order[0] else usual.described()
            yield "Source val", f"by {self.comparison.source.name}, {pick}"
        yield from self.standings()

    def _unsteadiness(self) -> str:
        others = [row["name"] for row in self.rows[1:] if row["wins"]]
        return f"other halves of the target examples pick {first_of(others, 3)}"

    def _doubts(self) -> Iterator[Note]:
        if self.source_val is None and not self.comparison.task.labels_itself:
            yield Note(
                Kind.NO_SCORE,
                "The runs have no source score in common, so all were taken to be equally good on the "
                "source. For classifiers, labelled source examples give one.",
            )
        yield from self.gaps
