"""The steps that a training has recorded, in a form that fits into the trainer's checkpoint."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import safetensors.numpy
import xxhash

from neural_coherence._results.diagnosis import Diagnosis, diagnoses_in
from neural_coherence._results.entries import Arrays, Entry
from neural_coherence._results.store import packed


@dataclass
class Record:
    step: int
    score: float | None
    path: str | None  # where the user saved the weights
    key: str  # a digest of the reading
    pick: int  # the step that was picked right after this one
    rating: float | None = None  # the rule's score of this step, at that time


@dataclass
class History:
    records: list[Record] = field(default_factory=list)
    readings: dict[str, Arrays] = field(default_factory=dict)  # by the records' keys
    left_out: dict[int, str] = field(default_factory=dict)  # why these steps could not be measured

    @property
    def picks(self) -> list[int]:
        return [record.pick for record in self.records]

    @property
    def last_step(self) -> int | None:
        return max([*(one.step for one in self.records), *self.left_out], default=None)

    def newest_diagnosis(self, target: str) -> Diagnosis | None:
        found = (diagnoses_in(self.readings[record.key]).get(target) for record in self.records[::-1])
        return next(filter(None, found), None)

    def rewind(self, step: int) -> None:
        """Forget `step` and all after it."""
        self.records = [record for record in self.records if record.step < step]
        self.readings = {record.key: self.readings[record.key] for record in self.records}
        self.left_out = {earlier: why for earlier, why in self.left_out.items() if earlier < step}

    def add(self, step: int, score: float | None, path: str | None, reading: Arrays) -> Record:
        key = xxhash.xxh3_128_hexdigest(packed(reading))
        self.readings[key] = reading
        self.records.append(Record(step, score, path, key, self.records[-1].pick if self.records else step))
        return self.records[-1]

    def entries(self, kept: Mapping[int, str]) -> list[Entry]:
        """`kept` says where our own copies of the weights are, by step."""
        return [
            Entry(one.step, kept.get(one.step, one.path), one.score, self.readings[one.key], one.key)
            for one in self.records
        ]

    def state(self, stored: Collection[str]) -> dict[str, Any]:
        """For JSON. Readings are large, so those `stored` elsewhere go in by key only."""
        readings = {k: b64encode(packed(v)).decode() for k, v in self.readings.items() if k not in stored}
        records = list(map(asdict, self.records))
        return {"records": records, "left_out": list(self.left_out.items()), "readings": readings}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], stored: Mapping[str, Arrays]) -> Self:
        """Without the records whose readings are neither in `state` nor `stored`."""
        readings = {key: safetensors.numpy.load(b64decode(text)) for key, text in state["readings"].items()}
        readings |= stored
        records = [Record(**fields) for fields in state["records"] if fields["key"] in readings]
        return cls(records, readings, dict(state["left_out"]))


def waited(picks: Sequence[int]) -> int:
    """How many records have passed since the pick last moved later, given the pick after each.

    Later than ever before, that is: a pick that swings between two old steps is no progress.
    """
    return len(picks) - 1 - picks.index(max(picks)) if picks else 0
