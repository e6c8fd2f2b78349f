"""Each mixture's model, measured once on the candidates and the targets."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from neural_coherence._cluster.pool import Pool
from neural_coherence._cluster.session import connected
from neural_coherence._datasets.runner import TrialRunner
from neural_coherence._datasets.store import TrialStore
from neural_coherence._errors import CoherenceError
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.trials import Trial
from neural_coherence._settings import RunSettings


class TrialCache:
    """With Ray, workers start when a training first needs them, and stay until `release`."""

    def __init__(
        self, runner: TrialRunner, store: Path | None, log: Callable[[str], None], settings: RunSettings
    ) -> None:
        self.done: dict[Mixture, Trial] = {}
        self.failed: dict[Mixture, str] = {}  # never stored, so that the next search tries again
        self._runner, self._log, self._settings = runner, log, settings
        self._store = store and TrialStore(store, runner.examples, runner.settings)
        self._pool: Pool[TrialRunner] | None = None
        self._cluster = ExitStack()

    def attempt(self, mixtures: Sequence[Mixture]) -> list[Mixture]:
        """Train and measure those that have not been done or tried. Returns the ones that have a trial."""
        new = [one for one in mixtures if one not in self.done and one not in self.failed]
        stored = {one: self._store and self._store.find(one) for one in new}
        with closing(self._outcomes([one for one in new if not stored[one]])) as outcomes:
            for mixture, trial in stored.items():
                self._log(f"{self._runner.trainer.verb} {mixture}{': stored already' if trial else ''}")
                if isinstance(outcome := trial or next(outcomes), str):
                    self.failed[mixture] = outcome
                    self._log(f"Left out {mixture}: {outcome}")
                    continue
                self._check_architecture(mixture, outcome)
                if self._store and not trial:
                    self._store.keep(mixture, outcome)
                self.done[mixture] = outcome
        return [one for one in mixtures if one in self.done]

    def line(self, first: str, second: str) -> dict[float, Mixture]:
        shares = (0, *self._runner.trainer.shares(first, second), 1)
        mixtures = {share: Mixture.between(first, second, share) for share in shares}
        usable = self.attempt(list(mixtures.values()))
        return {share: one for share, one in mixtures.items() if one in usable}

    def release(self) -> None:
        self._pool = None
        self._cluster.close()

    def _outcomes(self, mixtures: Sequence[Mixture]) -> Generator[Trial | str, None, None]:
        """Nothing is trained before its outcome is asked for."""
        if self._settings.ray and self._pool is None:
            self._cluster.enter_context(connected(self._settings.ray))
            portable = replace(self._runner, examples=self._runner.examples.portable())
            self._pool = Pool(lambda device: portable, self._settings.device, len(mixtures))
            self._cluster.callback(self._pool.close)
        if self._pool:
            yield from self._pool.map(TrialRunner.run, mixtures)
        else:
            yield from map(self._runner.run, mixtures)

    def _check_architecture(self, mixture: Mixture, trial: Trial) -> None:
        other, known = next(iter(self.done.items()), (mixture, trial))
        for ours, theirs in zip_longest(trial.layers, known.layers, fillvalue="no more layers"):
            if ours != theirs:
                advice = " If the training has changed, use a new store." if self._store else ""
                raise CoherenceError(
                    f"The models have different architectures: {mixture} has {ours} where {other} has "
                    f"{theirs}. Only the size of the last layer may differ.{advice}"
                )
