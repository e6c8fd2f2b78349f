"""What `ship` wrote, and why."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neural_coherence._display.text import Facts, Printable, counted
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.notes import Note
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.runs.selection import RunSelection

if TYPE_CHECKING:  # a report of a stored result does without torch
    from neural_coherence._shift.alignment import Alignment


def shown(score: float, metric: str) -> str:
    return f"{score:.1%}" if metric == "accuracy" else f"{metric} {score:.4g}"


@dataclass(frozen=True, eq=False, repr=False)
class Shipment(Printable):
    """The model that `ship` wrote. Print it for what was done."""

    path: Path
    checkpoint: str  # the one that it started from
    choice: Selection | None  # None if there was only that one
    steps: tuple[int, ...]  # of the checkpoints whose mean was taken; the pick's alone if none was
    alignment: "Alignment | None"  # None if the inputs allow no test for a shift
    source_score: float | None  # the written model's, on the labelled source examples
    source_score_before: float | None  # that of `checkpoint`
    metric: str  # of those two, such as accuracy or mIoU; empty if the task has none
    task: str  # the model's, and how that is known
    source_count: int  # of those examples
    count: int  # of the target examples
    notes: tuple[Note, ...]
    runs: RunSelection | None = None  # the choice among several; `choice` is then that within the winner

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Of the model before it was aligned."""
        return self.alignment.diagnosis if self.alignment else None

    @property
    def warnings(self) -> tuple[Note, ...]:
        """Reasons for doubt about the pick."""
        choice = self.runs or self.choice
        return choice.warnings if choice else ()

    def facts(self) -> Facts:
        yield "Shipped", f"{self.path}  (read back and checked)"
        for label, text in self.diagnosis.findings() if self.diagnosis else ():
            is_aligned = label == "Expect" and text and self.alignment and self.alignment.weights
            yield label, f"before aligning, {text}" if is_aligned else text
        pick = self.choice.described(self.choice.index) if self.choice else self.checkpoint
        yield "Pick", self.runs.described() if self.runs else pick
        yield from self.runs.standings() if self.runs else ()
        yield "Task", self.task
        yield "Evidence", self.choice.evidence if self.choice else ""
        if len(self.steps) > 1:
            yield "Averaged", f"steps {', '.join(map(str, self.steps))}"
        yield from self.alignment.outcome() if self.alignment else [("Aligned", "nothing")]
        yield "Source", self.on_the_source
        yield from (("Note", note) for note in self.notes)
        yield from (("Warning", warning) for warning in self.warnings)

    @property
    def on_the_source(self) -> str:
        """The written model's score there, in words. Empty without labels."""
        if self.source_score is None or self.source_score_before is None:
            return ""
        score = f"{shown(self.source_score, self.metric)} on {counted(self.source_count, 'example')}"
        if self.metric == "accuracy":
            score = f"{self.source_score:.1%} of {counted(self.source_count, 'labelled example')} right"
        before = f"{score}, against {shown(self.source_score_before, self.metric)} before"
        if self.alignment and self.alignment.weights:
            return f"{before}. It is now meant for the target"
        return before if len(self.steps) > 1 else score

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        parts = {
            "runs": self.runs,
            "choice": self.choice,
            "diagnosis": self.diagnosis,
            "alignment": self.alignment,
        }
        return {
            "path": str(self.path),
            "checkpoint": self.checkpoint,
            "steps": list(self.steps),
            "source_score": self.source_score,
            "source_score_before": self.source_score_before,
            "metric": self.metric or None,
            **{name: part and part.to_dict() for name, part in parts.items()},
            "notes": list(map(str, self.notes)),
            "warnings": list(map(str, self.warnings)),
        }

    def __repr__(self) -> str:
        return f"Shipment(path={str(self.path)!r}, steps={self.steps})"
