"""The steps that a training has recorded, in a form that fits into the trainer's checkpoint."""

import base64
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy
import xxhash

from neural_coherence._results.entries import Arrays, Entry


@dataclass
class Record:
    step: int
    score: float | None
    path: str | None  # where the user saved the weights
    key: str  # a digest of the reading
    pick: int  # the step that was picked right after this one
    rating: float | None = None  # the rule's score of this step, at that time


class History:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.left_out: list[tuple[int, str]] = []  # steps that could not be measured, and why
        self._readings: dict[str, Arrays] = {}

    @property
    def picks(self) -> list[int]:
        return [record.pick for record in self.records]

    @property
    def last_step(self) -> int | None:
        return max([*(one.step for one in self.records), *(step for step, _ in self.left_out)], default=None)

    def rewind(self, step: int) -> None:
        """Forget `step` and all after it."""
        self.records = [record for record in self.records if record.step < step]
        self.left_out = [one for one in self.left_out if one[0] < step]
        self._readings = {record.key: self._readings[record.key] for record in self.records}

    def add(self, step: int, score: float | None, path: str | None, reading: Arrays) -> Record:
        key = xxhash.xxh3_128_hexdigest(_packed(reading))
        self._readings[key] = reading
        self.records.append(Record(step, score, path, key, self.records[-1].pick if self.records else step))
        return self.records[-1]

    def entries(self, kept: Mapping[int, str]) -> list[Entry]:
        """`kept` says where our own copies of the weights are, by step."""
        return [
            Entry(one.step, kept.get(one.step, one.path), one.score, self._readings[one.key], one.key)
            for one in self.records
        ]

    def state(self, stored: Collection[str]) -> dict[str, Any]:
        """Plain JSON values. Readings are large, so those `stored` elsewhere go in by key only."""
        return {
            "records": [asdict(record) for record in self.records],
            "left_out": [list(one) for one in self.left_out],
            "readings": {
                key: base64.b64encode(_packed(reading)).decode()
                for key, reading in self._readings.items()
                if key not in stored
            },
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], fetch: Callable[[set[str]], dict[str, Arrays]]) -> Self:
        """Without the records whose readings neither `state` nor `fetch` has."""
        history, records = cls(), [Record(**fields) for fields in state["records"]]
        readings = {k: safetensors.numpy.load(base64.b64decode(v)) for k, v in state["readings"].items()}
        history._readings = readings | fetch({record.key for record in records} - readings.keys())
        history.records = [record for record in records if record.key in history._readings]
        history.left_out = [(step, reason) for step, reason in state["left_out"]]
        return history


def _packed(reading: Arrays) -> bytes:
    # safetensors writes wrong values for an array that is not contiguous.
    return safetensors.numpy.save({name: np.array(array, order="C") for name, array in reading.items()})
