"""Datasets and one target under a pretrained encoder: all that a rule without training is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neural_coherence._errors import CoherenceError
from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Note
from neural_coherence._rules.datasets.evidence import Evidence
from neural_coherence._rules.datasets.remoteness import remoteness


@dataclass(frozen=True, eq=False)
class Encoding:
    """A sample of one dataset."""

    features: Sequence[np.ndarray]  # by layer, [example, channel]; each row has length 1
    size: int  # of the whole dataset, less its share of duplicates
    length: float  # of its average text or clip; 1 for anything else
    depth: float  # the layers that rank datasets are those from this share of the depth on

    @cached_property
    def centres(self) -> list[np.ndarray]:
        """The mean in each of the layers that rank."""
        return [layer.mean(0, dtype=float) for layer in self.features[int(self.depth * len(self.features)) :]]

    def __len__(self) -> int:
        return len(self.features[0])

    def at(self, rows: Sequence[int]) -> "Encoding":
        return replace(self, features=[layer[list(rows)] for layer in self.features])


@dataclass(frozen=True, eq=False)
class Encodings:
    encoder: str
    layers: Sequence[str]
    candidates: Mapping[str, Encoding]
    targets: Mapping[str, Encoding]
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class EncoderEvidence(Evidence):
    found: Encodings

    @property
    def candidates(self) -> list[Encoding]:
        return [self.found.candidates[name] for name in self.names]

    @cached_property
    def encoding(self) -> Encoding:
        """The target's."""
        return self.found.targets[self.target].at(self.rows)

    @property
    def rows(self) -> Sequence[int]:
        every = range(len(self.found.targets[self.target]))
        if self.groups is not None and not 0 < len(set(self.groups) & set(every)) == len(self.groups):
            raise CoherenceError(f"examples lists distinct ones from 0 to {every[-1]}, not {self.groups}.")
        return every if self.groups is None else self.groups

    @property
    def layers(self) -> Sequence[str]:
        return self.found.layers

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.found.notes

    @property
    def examples(self) -> Domain:
        return Domain(np.empty((1, 0, 4)), len(self.rows))

    @property
    def offsets(self) -> np.ndarray:
        target, *centres = (np.concatenate(one.centres) for one in (self.encoding, *self.candidates))
        return np.asarray(np.array(centres) - target)

    def remoteness(self) -> np.ndarray:
        by_layer = zip(*(one.features for one in self.candidates), strict=True)
        return remoteness(zip(by_layer, self.encoding.features, strict=True))
