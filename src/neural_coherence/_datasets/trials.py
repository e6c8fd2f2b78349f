"""Each mixture's model, measured once on the candidates and the targets."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from neural_coherence._cluster import Pool, connected
from neural_coherence._datasets.job import Job, Outcome, candidate_key
from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._datasets.rules import Reading
from neural_coherence._datasets.store import TrialStore
from neural_coherence._errors import CoherenceError
from neural_coherence._trajectories import Trajectories, target_key


class Trials:
    """With `ray`, workers start when a training first needs them, and stay until `release`."""

    def __init__(
        self, job: Job, store: Path | None, log: Callable[[str], None], ray: bool | str, device: object
    ) -> None:
        self.trainer, self.examples = job.trainer, job.examples
        self.done: dict[Mixture, Trajectories] = {}
        self.failed: dict[Mixture, str] = {}  # never stored, so that the next search tries again
        self._job, self._log, self._ray, self._device = job, log, ray, device
        self._pool: Pool[Job] | None = None
        self._cluster = ExitStack()
        self._store = store and TrialStore(store, job.examples, job.options)

    def attempt(self, mixtures: Sequence[Mixture]) -> list[Mixture]:
        """Train and measure those that have not been done or tried. Returns the ones that have a trial."""
        new = [one for one in mixtures if one not in self.done and one not in self.failed]
        stored = {one: self._store and self._store.find(one) for one in new}
        with closing(self._outcomes([one for one in new if not stored[one]])) as outcomes:
            for mixture, trial in stored.items():
                self._log(f"{self.trainer.verb} {mixture}{': stored already' if trial else ''}")
                self._add(mixture, trial or next(outcomes), is_stored=bool(trial))
        return [one for one in mixtures if one in self.done]

    def release(self) -> None:
        self._pool = None
        self._cluster.close()

    def reading(self, mixture: Mixture, target: str, examples: Sequence[int] | None) -> Reading:
        domains = self.done[mixture].target_domains
        ours = (
            domains[target_key(target)] if examples is None else domains[target_key(target)].subset(examples)
        )
        names = self._job.measured_on(mixture)
        theirs = {name: domains[candidate_key(name)].moments_at(ours.count)[0] for name in names}
        return Reading(ours.moments[0], theirs)

    def _outcomes(self, mixtures: Sequence[Mixture]) -> Generator[Outcome, None, None]:
        if self._ray and self._pool is None:
            self._cluster.enter_context(connected(self._ray))
            portable = replace(self._job, examples=self.examples.portable())
            self._pool = Pool(lambda device: portable, self._device, len(mixtures))
            self._cluster.callback(self._pool.close)
        yield from self._pool.map(Job.outcomes, mixtures) if self._pool else self._job.outcomes(mixtures)

    def _add(self, mixture: Mixture, outcome: Outcome, is_stored: bool) -> None:
        if isinstance(outcome, str):
            self.failed[mixture] = outcome
            self._log(f"Left out {mixture}: {outcome}")
            return
        self._check_architecture(mixture, outcome)
        if self._store and not is_stored:
            self._store.keep(mixture, outcome)
        self.done[mixture] = outcome

    def _check_architecture(self, mixture: Mixture, trial: Trajectories) -> None:
        other, known = next(iter(self.done.items()), (mixture, trial))
        for ours, theirs in zip_longest(trial.layers, known.layers, fillvalue="no more layers"):
            if ours != theirs:
                advice = " If the training has changed, use a new store." if self._store else ""
                raise CoherenceError(
                    f"The models have different architectures: {mixture} has {ours} where {other} has "
                    f"{theirs}. Only the size of the last layer may differ.{advice}"
                )
