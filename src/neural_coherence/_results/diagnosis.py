"""How a target differs from the source, and how well one model will do on it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

from neural_coherence._display.text import Facts, Printable, counted, first_of
from neural_coherence._results.entries import Arrays
from neural_coherence._results.notes import Kind, Note

Shift = Literal["none", "class_mix", "inputs", "foreign"]

DIAGNOSIS = "diagnosis:"  # with a target's name, its key among a checkpoint's arrays
APART = 2  # a layer has moved if it lies this many times further from the source than chance has it
HEADLINES: dict[Shift, str] = {
    "none": "none seen",
    "class_mix": "only the class mix",
    "inputs": "the inputs differ",
    "foreign": "nothing like the source",
}


@dataclass(frozen=True, repr=False)
class Diagnosis(Printable):
    """What `diagnose` found. Print it for the reasons."""

    kind: Shift
    evidence: float  # of the shift test, which passes above 1
    count: int  # of the target examples that it read
    distances: Mapping[str, float]  # from the source, by layer in execution order, as multiples of chance
    predicted: tuple[str, ...] = ()  # each of those examples' class
    source_score: float | None = None  # the accuracy on the labelled source examples
    score: float | None = None  # the accuracy to expect on the target
    interval: tuple[float, float] | None = None  # holds the true one nine times in ten
    checkpoint: str | None = None  # the saved weights that it is about
    notes: tuple[Note, ...] = ()
    task: str = ""  # the model's, and how that is known

    @property
    def shifted(self) -> bool:
        """Whether the inputs differ from the source's by more than chance. A class mix is no shift."""
        return self.kind in ("inputs", "foreign")

    @property
    def layers(self) -> tuple[str, ...]:
        """Those in which the examples lie clearly apart from the source, in execution order."""
        return tuple(
            name for name, distance in self.distances.items() if distance > APART and self.kind != "none"
        )

    @property
    def class_mix(self) -> dict[str, float]:
        """The predicted classes' shares, largest first."""
        return {name: count / len(self.predicted) for name, count in Counter(self.predicted).most_common()}

    @property
    def verdict(self) -> str:
        """In one sentence."""
        examples = f"the {counted(self.count, 'example')}"
        first = next(iter(self.layers), None)
        where = (
            f" They lie apart in {len(self.layers)} of {len(self.distances)} layers, starting at {first!r}."
        )
        return {
            "none": f"{examples} could well be from the source."
            + " More would show a milder shift." * (self.count < 20),
            "class_mix": f"{examples} look like source examples, but mostly of few classes.",
            "inputs": f"{examples} lie further from the source than chance allows." + where * bool(first),
            "foreign": f"this model makes next to nothing of {examples}. "
            "The shift is severe, or the files are wrong.",
        }[self.kind]

    @property
    def expectation(self) -> str:
        """The estimate, in words. Empty if there is none."""
        if self.score is None or self.interval is None:
            return ""
        low, high = self.interval
        return (
            f"about {self.score:.0%} accuracy (90% interval {low:.0%} to {high:.0%}), "
            f"against {self.source_score:.0%} on the source"
        )

    def facts(self) -> Facts:
        yield "Checkpoint", self.checkpoint or ""
        yield from self.findings()
        yield "Classes", first_of([f"{name} ({share:.0%})" for name, share in self.class_mix.items()], 5)
        yield "Task", self.task
        yield from (("Note", note) for note in self.notes)

    def findings(self) -> Iterator[tuple[str, str]]:
        """The facts that other answers repeat."""
        yield "Shift", f"{HEADLINES[self.kind]}: {self.verdict}"
        yield "Expect", self.expectation

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        derived = {"shifted": self.shifted, "layers": self.layers, "class_mix": self.class_mix}
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self) | derived))
        return plain

    def to_array(self) -> np.ndarray:
        fields = asdict(self) | {"notes": [[note.kind, note] for note in self.notes]}
        return np.frombuffer(json.dumps(fields).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        fields = json.loads(array.tobytes())
        fields["notes"] = [Note(Kind(kind), text) for kind, text in fields["notes"]]
        fields |= {name: tuple(one) for name, one in fields.items() if isinstance(one, list)}
        return cls(**fields)

    def __repr__(self) -> str:
        return f"Diagnosis(shifted={self.shifted}, score={self.score}, interval={self.interval})"


def as_arrays(diagnoses: Mapping[str, Diagnosis]) -> Arrays:
    """From diagnoses by their targets' names to a part of a checkpoint's reading."""
    return {DIAGNOSIS + name: one.to_array() for name, one in diagnoses.items()}


def diagnoses_in(reading: Arrays) -> dict[str, Diagnosis]:
    stored = {name: array for name, array in reading.items() if name.startswith(DIAGNOSIS)}
    return {name.removeprefix(DIAGNOSIS): Diagnosis.from_array(array) for name, array in stored.items()}
