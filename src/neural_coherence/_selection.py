"""A rule's pick, with what is needed to judge it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from neural_coherence._display.table import Table
from neural_coherence._display.text import Facts, as_html, as_text, counted
from neural_coherence._errors import CoherenceError, UndefinedRuleError
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head, Verdict, averaged_count
from neural_coherence._trajectories import GONE, TARGET, Trajectories

RESAMPLES = 20
WEAK = 0.5  # a pick that holds in fewer resamples than this is called weak
FEW_CHECKPOINTS = 5
SHOWN = 5


def select_checkpoint(
    run: Trajectories, method: str = "auto", *, target: str | None = None, head: Head = "reuse"
) -> "Selection":
    """Pick the checkpoint that should do best on the target.

    Args:
        run: From `measure`, `Recorder.trajectories`, `load` or `Trajectories.from_moments`.
        method: The rule. An unknown name's error lists them all.
        target: Which target, if the run has several.
        head: "reuse" if the model ships as it is, "new" if a new head will be trained on its features.
    """
    check_choices(method, head)
    if not isinstance(run, Trajectories):
        raise CoherenceError(f"run must come from nc.measure or nc.load, not be a {type(run).__name__}.")
    if len(run) < 2:
        raise CoherenceError("Too few checkpoints to choose from: 1, and 2 are needed. Record more steps.")
    run = run if target is None else run[target]
    _ = run.target_domain  # several targets need a choice, whichever the rule
    stale = run.stale()
    if len(stale) == len(run) and set(stale.values()) != {GONE}:
        raise CoherenceError(
            f"The run's checkpoints, such as {run.paths[0]}, have been overwritten since they were "
            "measured. Measure the run again."
        )
    try:
        return Selection(run, method, head, RULES[method](run, head), stale)
    except UndefinedRuleError as error:
        raise UndefinedRuleError(f"The rule {method} is undefined here: {error}. Use method auto.") from None


def check_choices(method: str, head: str) -> None:
    if method not in RULES:
        raise CoherenceError(f"There is no method {method!r}. Choose from: {', '.join(RULES)}.")
    if head not in get_args(Head):
        raise CoherenceError(f"head must be 'reuse' or 'new', not {head!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The chosen checkpoint. Print it for the reasons."""

    run: Trajectories
    method: str
    head: Head
    _verdict: Verdict
    _stale: Mapping[int, str] = field(default_factory=dict)  # these rank last

    @property
    def index(self) -> int:
        """The pick's position in `run.steps`."""
        return self.ranking[0]

    @property
    def step(self) -> int:
        return int(self.run.steps[self.index])

    @property
    def path(self) -> str | None:
        return self.run.paths[self.index]

    @property
    def scores(self) -> np.ndarray:
        """The rule's score of each checkpoint; higher is better."""
        return self._verdict.scores

    @property
    def evidence(self) -> str:
        """What a rule with several ways went by, in words. Empty for the other rules."""
        return self._verdict.evidence

    @cached_property
    def ranking(self) -> tuple[int, ...]:
        """Indices of all checkpoints, best first."""
        is_other = np.arange(len(self.run)) != self.run.source_best
        is_stale = np.isin(np.arange(len(self.run)), list(self._stale))
        return tuple(np.lexsort((is_other, -self.run.merit, -self.scores, is_stale)).tolist())

    @property
    def to_average(self) -> tuple[int, ...]:
        """Indices of the checkpoints that `average` takes by default."""
        return self.ranking[: min(averaged_count(len(self.run)), len(self.run) - len(self._stale) or 2)]

    @cached_property
    def source_val(self) -> "Selection":
        """What source validation picks."""
        return select_checkpoint(self.run, "source-val")

    @property
    def layers(self) -> dict[str, float]:
        """The layers that speak for the pick over source validation's, with their shares, largest first."""
        weights = self._verdict.layer_weights
        if weights is None or self.index == self.run.source_best:
            return {}
        total = weights[weights > 0].sum()
        return {self.run.layers[i]: float(weights[i] / total) for i in np.argsort(-weights) if weights[i] > 0}

    @cached_property
    def resampled(self) -> tuple[int, ...]:
        """The index picked from each of up to 20 halves of the target examples.

        Empty when the rule ignores the target, or when fewer than 3 examples were recorded one by one.
        """
        picks, domain = [], self.run.target_domain
        halves = halves_of(domain.groups if RULES[self.method].reads_target else 0)
        for half in domain.subsets(halves) if halves else ():
            run = replace(self.run, target_domains={self.run.targets[0]: half})
            with suppress(UndefinedRuleError):
                picks.append(replace(self, run=run, _verdict=RULES[self.method](run, self.head)).index)
        return tuple(picks)

    @property
    def stability(self) -> float | None:
        """The share of `resampled` in which the pick holds."""
        return self.resampled.count(self.index) / len(self.resampled) if self.resampled else None

    @property
    def warnings(self) -> tuple[str, ...]:
        return (
            *self._verdict.warnings,
            *self._doubts(),
            *(f"Left out {x}" for x in self.run.header.left_out),
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `ncoh select --json` prints them."""
        return self._checkpoint(self.index) | {
            "method": self.method,
            "target": self.run.targets[0],
            "source_val": self._checkpoint(self.source_val.index),
            "ranking": [self._checkpoint(index) for index in self.ranking],
            "evidence": self.evidence or None,
            "layers": self.layers,
            "stability": self.stability,
            "warnings": list(self.warnings),
            "notes": list(self.run.header.notes),
            "skipped": list(self.run.header.skipped),
        }

    def to_table(self) -> Table:
        """A row for each checkpoint, in training order. `rank` is 1 for the pick."""
        indices = range(len(self.run))
        rows = [self._checkpoint(index) for index in indices]
        return Table(
            {column: [row[column] for row in rows] for column in ("step", "path", "source_score", "score")},
            rank=(np.argsort(self.ranking) + 1).tolist(),
            resampled=[self.resampled.count(index) if self.resampled else None for index in indices],
        )

    def __repr__(self) -> str:
        return f"Selection(method={self.method!r}, step={self.step}, path={self.path!r})"

    def __str__(self) -> str:
        return as_text(self._facts())

    def _repr_html_(self) -> str:
        return as_html(self._facts())

    def _facts(self) -> Facts:
        run, name, count = self.run, self.run.targets[0], self.run.target_domain.count
        examples = f" from {counted(count, 'target example')}" if count else ""
        if count and (used := self._verdict.examples or count) < count:
            examples = f" from {counted(used, 'target example')}, a sample of the {count:,}"
        drivers = [f"{layer} ({share:.0%})" for layer, share in self.layers.items()]
        held, usual = self.resampled.count(self.index), self.source_val.index
        return [
            ("Target", name * (name != TARGET)),
            ("Pick", self._described(self.index)),
            ("Rule", f"{self.method},{examples or ' from moments'}, among {len(run)} checkpoints"),
            ("Evidence", self.evidence),
            ("Source val", "the same" if self.index == usual else self._described(usual)),
            ("Ranking", "steps " + _first([str(run.steps[index]) for index in self.ranking])),
            ("Layers", _first(drivers, 3)),
            (
                "Stability",
                f"holds on {held} of {len(self.resampled)} halves of the examples" * bool(self.resampled),
            ),
            *(("Note", note) for note in run.header.notes),
            *(("Skipped", line) for line in run.header.skipped[:SHOWN]),
            *(("Warning", warning) for warning in self.warnings),
        ]

    def _doubts(self) -> Iterator[str]:
        run = self.run
        if len(self._stale) == len(run):
            yield "The run's checkpoints are not on this machine, so they were not checked for changes."
        else:
            yield from (f"Left out {run.paths[index]}: {why}" for index, why in self._stale.items())
        if run.header.expected:
            yield f"The sweep is unfinished: {len(run)} of {run.header.expected} checkpoints. Run it again."
        if run.source_score is None:
            yield (
                "There is no source score, so the last checkpoint was assumed to be best on the source. "
                "Pass the scores, or source examples labelled with all of the model's classes."
            )
        elif unscored := int((~np.isfinite(run.source_score)).sum()):
            yield f"{unscored} of {len(run)} checkpoints have no source score; their neighbours' stand in."
        if len(run) < FEW_CHECKPOINTS:
            yield f"The evidence is weak: {len(run)} checkpoints hardly make a trajectory."
        if self.stability is not None and self.stability < WEAK:
            steps = run.steps[list(self.resampled)]
            yield (
                f"The evidence is weak: other halves of the target examples pick steps {steps.min()} to "
                f"{steps.max()}. More examples would steady it."
            )
        elif RULES[self.method].reads_target and run.target_domain.count in (1, 2):
            yield "The evidence is weak: with fewer than 3 target examples the pick cannot be cross-checked."

    def _checkpoint(self, index: int) -> dict[str, Any]:
        scores = self.run.source_score
        return {
            "path": self.run.paths[index],
            "step": int(self.run.steps[index]),
            "index": index,
            "score": _finite(self.scores[index]),
            "source_score": None if scores is None else _finite(scores[index]),
        }

    def _described(self, index: int) -> str:
        one = self._checkpoint(index)
        facts = f"step {one['step']}"
        if one["source_score"] is not None:
            facts += f", {self.run.header.metric or 'source score'} {one['source_score']:.4g}"
        return f"{one['path']}  ({facts})" if one["path"] else facts


def halves_of(count: int) -> list[Sequence[int]]:
    size = math.ceil(count / 2)
    if count < 3:
        return []
    if math.comb(count, size) <= RESAMPLES:
        return list(itertools.combinations(range(count), size))
    generator = np.random.default_rng(0)
    return [generator.permutation(count)[:size].tolist() for _ in range(RESAMPLES)]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _first(items: Sequence[str], count: int = SHOWN) -> str:
    return ", ".join(items[:count]) + ", ..." * (len(items) > count)
