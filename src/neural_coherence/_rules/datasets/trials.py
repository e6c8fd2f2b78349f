"""The trials as one target sees them: all that a rule is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Note
from neural_coherence._rules.datasets.evidence import Evidence
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.remoteness import remoteness

LEAST_SCALE = 0.01  # candidates that differ by less than this in a signature are not told apart by it
FLOOR = 1e-4  # a normalised layer's features sum to 0, and what is left of that sum is rounding error


@dataclass(frozen=True)
class Trial:
    """One model, trained briefly on a mixture. Its domains have one checkpoint."""

    layers: Sequence[str]
    notes: Sequence[Note]
    targets: Mapping[str, Domain]
    candidates: Mapping[str, Domain]  # all of them for an unmixed model, and otherwise those in its mixture


@dataclass(frozen=True)
class Profiles:
    """[example, statistic] of the inputs themselves, by name. Both are empty if they cannot be compared."""

    candidates: Mapping[str, np.ndarray]
    targets: Mapping[str, np.ndarray]


class Trials(Protocol):
    done: dict[Mixture, Trial]
    failed: dict[Mixture, str]

    def line(self, first: str, second: str) -> dict[float, Mixture]:
        """The usable mixtures of two candidates by the first one's share, from 0 to 1. It may train them."""


@dataclass(frozen=True)
class TrialEvidence(Evidence):
    trials: Trials
    profiles: Profiles
    used: dict[Mixture, Domain] = field(default_factory=dict, init=False)  # the target under each model

    @property
    def unmixed(self) -> list[Mixture]:
        return list(map(Mixture.pure, self.names))

    @property
    def layers(self) -> Sequence[str]:
        return self.trials.done[self.unmixed[0]].layers

    @property
    def rows(self) -> Sequence[int]:
        return range(self.examples.groups) if self.groups is None else self.groups

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(dict.fromkeys(note for trial in self.trials.done.values() for note in trial.notes))

    @property
    def examples(self) -> Domain:
        return self.domain(self.unmixed[0])

    @cached_property
    def offsets(self) -> np.ndarray:
        """[candidate, model, layer, 2]: signatures less the target's, in deviations among the candidates.

        A layer's signature is its mean and how much its features move together, whatever its scale. m2 is
        left out: it is the moment that a few examples estimate worst.
        """
        m1, _, m3, m4 = np.moveaxis(self.moments(self.unmixed, self.names), -1, 0)
        m3 = np.where(m3 > 0, m3, np.inf)
        signatures = np.stack([m1 / np.sqrt(m3), np.log(np.maximum(1 + m4 / m3, FLOOR))], -1)
        return np.asarray((signatures[:-1] - signatures[-1]) / (signatures[:-1].std(0) + LEAST_SCALE))

    def remoteness(self) -> np.ndarray | None:
        if (target := self.profiles.targets.get(self.target)) is None:
            return None
        groups = self.trials.done[self.unmixed[0]].targets[self.target].groups
        is_used = np.isin(np.arange(len(target)) % groups, self.rows)
        return remoteness([([self.profiles.candidates[name] for name in self.names], target[is_used])])

    def domain(self, mixture: Mixture) -> Domain:
        if mixture not in self.used:
            whole = self.trials.done[mixture].targets[self.target]
            self.used[mixture] = whole if self.groups is None else whole.subset(self.groups)
        return self.used[mixture]

    def moments(self, mixtures: Iterable[Mixture], names: Iterable[str]) -> np.ndarray:
        """[set, model, layer, 4]: on these candidates and last on the target, at a like sample size."""
        rows = []
        for mixture in mixtures:
            target, candidates = self.domain(mixture), self.trials.done[mixture].candidates
            rows.append(
                [*(candidates[name].moments_at(target.count)[0] for name in names), target.moments[0]]
            )
        return np.array(rows).swapaxes(0, 1)

    def line(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """The first one's share in each model, and the `moments` on the two and on the target."""
        pair = self.names[first], self.names[second]
        mixtures = self.trials.line(*pair)
        return np.array(list(mixtures)), self.moments(mixtures.values(), pair)
