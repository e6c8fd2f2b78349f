"""The candidates' and targets' examples, checked before any training is spent on them."""

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from neural_coherence._datasets.profiles import profiles
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples, Preprocessing, read_examples
from neural_coherence._examples.batches import describe
from neural_coherence._examples.gathered import gathered, sample_stream
from neural_coherence._examples.sets import MAX_TARGET, role_of
from neural_coherence._results.stamps import digest
from neural_coherence._rules.datasets.trials import Profiles


class CandidateExamples:
    """Keeps the examples as they were given, since each model may prepare them in its own way."""

    def __init__(
        self,
        candidates: Mapping[str, object],
        targets: Mapping[str, object],
        max_source: int,
        text_column: str | None,
    ) -> None:
        self.candidates = {name: _repeatable(one) for name, one in checked_candidates(candidates).items()}
        self.targets = {name: _repeatable(one) for name, one in targets.items()}

        # There is no model yet to say how raw examples are prepared, so their checksums stand in.
        unprepared = Preprocessing(nn.Identity(), preprocess=_checksum, text_column=text_column)
        summed = partial(read_examples, preprocessing=unprepared, prepared=True)
        read: dict[str, Examples] = {}
        for name, given in self.candidates.items():
            role = candidate_role(name)
            read[role] = checked_size(summed(given, role=role, limit=max_source, skip_unreadable=True), role)
        for name, given in self.targets.items():
            read[role_of(name)] = summed(given, role=role_of(name), limit=MAX_TARGET)
        check_shapes(read)
        self.digest = digest(sorted((role, one.total, one.digest) for role, one in read.items()))
        sets = {candidate_role(name): (one, max_source) for name, one in self.candidates.items()}
        found = profiles(
            sets | {role_of(name): (one, MAX_TARGET) for name, one in self.targets.items()}, text_column
        )
        self.profiles = Profiles(
            {name: found[candidate_role(name)] for name in self.candidates if found},
            {name: found[role_of(name)] for name in self.targets if found},
        )
        self._classes = {role: one.classes for role, one in read.items()}
        self._max_source, self._text_column = max_source, text_column

    def portable(self) -> "CandidateExamples":
        """A copy for another machine: the examples that are measured, without their files and datasets."""
        twin, column = copy.copy(self), self._text_column
        twin.candidates = {
            name: gathered(given, self._max_source, self._classes[candidate_role(name)], column)
            for name, given in self.candidates.items()
        }
        twin.targets = {
            name: gathered(given, MAX_TARGET, self._classes[role_of(name)], column)
            for name, given in self.targets.items()
        }
        return twin


def checked_candidates(candidates: Mapping[str, object]) -> dict[str, object]:
    """By name, so that the order in which they came never matters."""
    if not isinstance(candidates, Mapping) or not all(isinstance(name, str) for name in candidates):
        raise CoherenceError('candidates must map names to examples, as in {"a": images, "b": "data/b"}.')
    if len(candidates) < 2:
        raise CoherenceError(f"Too few candidates to choose from: {len(candidates)}, and 2 are needed.")
    return {name: candidates[name] for name in sorted(candidates)}


def checked_size(examples: Examples, role: str) -> Examples:
    if len(examples) < 2:
        raise CoherenceError(f"The {role} has one example. Pass at least 2; 10 or more are better.")
    return examples


def candidate_role(name: str) -> str:
    return f"candidate {name!r}"


def _repeatable(given: object) -> object:
    return sample_stream(given, MAX_TARGET) if isinstance(given, Iterator) else given


def _checksum(raw: Any) -> Tensor:
    raw = raw["array"] if isinstance(raw, dict) and "sampling_rate" in raw else raw  # a clip of audio
    content = str(raw).encode(errors="replace") if isinstance(raw, str | list) else raw.tobytes()
    return torch.tensor([xxhash.xxh3_64_intdigest(content) >> 1])


def check_shapes(read: Mapping[str, Examples]) -> None:
    firsts = {role: examples.batch([0]) for role, examples in read.items()}
    shapes = {
        describe(x): role for role, x in firsts.items() if isinstance(x, Tensor) and x.is_floating_point()
    }
    if len(shapes) > 1:
        found = ", but ".join(f"{role} has {shape}" for shape, role in shapes.items())
        raise CoherenceError(f"All examples need one shape: {found}. Prepare them in the same way.")
