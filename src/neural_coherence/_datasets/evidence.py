"""The trials as one target sees them: all that a rule is given."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._datasets.rules import Reading
from neural_coherence._selection import halves_of
from neural_coherence._trajectories import target_key

if TYPE_CHECKING:  # it imports torch, which a report does without
    from neural_coherence._datasets.trials import Trials


class TargetEvidence:
    """`names` are candidates whose own trials succeeded. Asking for a line trains what it lacks."""

    def __init__(
        self, trials: "Trials", names: Sequence[str], target: str, examples: Sequence[int] | None
    ) -> None:
        self.trials, self.names, self.target, self._examples = trials, names, target, examples
        self.readings: dict[Mixture, Reading] = {}
        first = trials.done[Mixture.pure(names[0])]
        self.layers, whole = first.layers, first.target_domains[target_key(target)]
        self._groups = range(whole.groups) if examples is None else examples
        self.count = whole.count if examples is None else whole.subset(examples).count

    @property
    def groups(self) -> int:
        return len(self._groups)

    def reading(self, name: str) -> Reading:
        return self._reading(Mixture.pure(name))

    def line(self, first: str, second: str) -> dict[float, Reading]:
        shares = (0, *self.trials.trainer.shares(first, second), 1)
        mixtures = {share: Mixture.between(first, second, share) for share in shares}
        usable = self.trials.attempt(list(mixtures.values()))
        return {share: self._reading(one) for share, one in mixtures.items() if one in usable}

    def halves(self) -> list["TargetEvidence"]:
        """The same from halves of the target examples, which vary about as much as fresh sets would."""
        halves = ([self._groups[index] for index in half] for half in halves_of(self.groups))
        return [TargetEvidence(self.trials, self.names, self.target, half) for half in halves]

    def _reading(self, mixture: Mixture) -> Reading:
        if mixture not in self.readings:
            self.readings[mixture] = self.trials.reading(mixture, self.target, self._examples)
        return self.readings[mixture]
