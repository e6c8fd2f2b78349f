"""The trials as one target sees them: all that a rule is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from neural_coherence._results.domain import Domain
from neural_coherence._results.notes import Note
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.rule import Round


@dataclass(frozen=True)
class Trial:
    """One model, trained briefly on a mixture. Its domains have one checkpoint."""

    layers: Sequence[str]
    notes: Sequence[Note]
    targets: Mapping[str, Domain]
    candidates: Mapping[str, Domain]  # all of them for an unmixed model, and otherwise those in its mixture


class Trials(Protocol):
    done: dict[Mixture, Trial]
    failed: dict[Mixture, str]

    def line(self, first: str, second: str) -> dict[float, Mixture]:
        """The usable mixtures of two candidates by the first one's share, from 0 to 1. It may train them."""


@dataclass(frozen=True)
class DatasetEvidence:
    trials: Trials
    names: Sequence[str]  # the usable candidates, sorted, so that the order in which they came never matters
    target: str
    groups: Sequence[int] | None = None  # of the target's examples; by default all
    rounds: Sequence[Round] = ()  # on other examples a tournament replays these, and trains nothing more
    used: dict[Mixture, Domain] = field(default_factory=dict, init=False)  # the target under each model

    @property
    def unmixed(self) -> list[Mixture]:
        return list(map(Mixture.pure, self.names))

    @property
    def layers(self) -> Sequence[str]:
        return self.trials.done[self.unmixed[0]].layers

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
