"""Each mixture's model, measured once on the candidates and the targets."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from torch import nn

from neural_coherence._datasets.examples import ExampleSets
from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._datasets.rules import Reading
from neural_coherence._datasets.trainers import Trained, Training
from neural_coherence._errors import CheckpointError, CoherenceError, StoreError
from neural_coherence._measure.fingerprint import check_finite, computation_digest, digest
from neural_coherence._measure.meter import Meter
from neural_coherence._store import VERSION, Entry
from neural_coherence._trajectories import Trajectories, load, target_key

ROUNDING = 1e-6  # of float32, as a share of a layer's energy


class Trials:
    """A trial is kept as a run of one checkpoint, with the candidates among its targets."""

    def __init__(
        self,
        trainer: Training | Trained,
        examples: ExampleSets,
        options: Mapping[str, Any],
        store: Path | None,
        log: Callable[[str], None],
    ) -> None:
        self.trainer, self.examples = trainer, examples
        self.done: dict[Mixture, Trajectories] = {}
        self.failed: dict[Mixture, str] = {}  # never stored, so that the next search tries again
        self._options, self._store, self._log = options, store, log
        deciding = sorted((k, v) for k, v in options.items() if k != "batch_size" and v is not None)
        self._setup = digest(VERSION, examples.digest, computation_digest(nn.Identity(), deciding))
        if store is not None:
            _check_writable(store)

    def succeeds(self, mixture: Mixture) -> bool:
        """Train and measure the mixture, unless that has been done or tried."""
        if mixture not in self.done and mixture not in self.failed:
            try:
                self._add(mixture)
            except CheckpointError as error:
                self.failed[mixture] = str(error)
                self._log(f"Left out {mixture}: {error}")
        return mixture in self.done

    def reading(self, mixture: Mixture, target: str, examples: Sequence[int] | None) -> Reading:
        domains = self.done[mixture].target_domains
        ours = (
            domains[target_key(target)] if examples is None else domains[target_key(target)].subset(examples)
        )
        theirs = {name: domains[_candidate_key(name)].moments_at(ours.count)[0] for name in self._on(mixture)}
        return Reading(ours.moments[0], theirs)

    def _add(self, mixture: Mixture) -> None:
        path = self._store and self._store / _file_name(mixture, self._setup)
        stored = _stored(path)
        self._log(f"{self.trainer.verb} {mixture}{': stored already' if stored else ''}")
        trial = stored or self._measure(mixture)
        self._check_architecture(mixture, trial)
        if path and not stored:
            trial.save(path)
        self.done[mixture] = trial

    def _on(self, mixture: Mixture) -> list[str]:
        """The candidates that this model is measured on. An unmixed one ends every line, so it needs all."""
        return list(mixture.weights if len(mixture.weights) > 1 else self.examples.candidates)

    def _measure(self, mixture: Mixture) -> Trajectories:
        model, own = self.trainer.supply(mixture)
        check_finite(model.state_dict())
        options = own | {key: value for key, value in self._options.items() if value is not None}
        runs, targets = {}, self.examples.targets
        for name in self._on(mixture):
            try:
                meter = Meter(model, source=self.examples.candidates[name], targets=targets, **options)
                arrays = meter.read(with_accuracy=False)
            except CoherenceError as error:
                raise type(error)(f"{error} (the source is candidate {name!r})") from error
            runs[name] = Trajectories.from_entries(meter.header(), [Entry(0, None, None, arrays)])
            targets = dict(list(targets.items())[:1])  # all are measured now, but a `Meter` needs one
        if all(_is_constant(runs[name]) for name in mixture.weights):
            raise CheckpointError("its model gives every example the same output")
        first = next(iter(runs.values()))
        domains = {target_key(name): one for name, one in first.target_domains.items()}
        domains |= {_candidate_key(name): run.source_domain for name, run in runs.items()}
        domains = {key: replace(one, logits=None, features=None) for key, one in domains.items()}
        notes = dict.fromkeys(note for run in runs.values() for note in run.header.notes)
        shared = tuple(note for note in notes if not note.startswith("Source moments"))  # one a candidate
        header = replace(first.header, layers=_with_shapes(first.layers, model), notes=shared)
        return replace(first, target_domains=domains, header=header)

    def _check_architecture(self, mixture: Mixture, trial: Trajectories) -> None:
        other, known = next(iter(self.done.items()), (mixture, trial))
        for ours, theirs in zip_longest(trial.layers, known.layers, fillvalue="no more layers"):
            if ours != theirs:
                advice = " If the training has changed, use a new store." if self._store else ""
                raise CoherenceError(
                    f"The models have different architectures: {mixture} has {ours} where {other} has "
                    f"{theirs}. Only the size of the last layer may differ.{advice}"
                )


def _candidate_key(name: str) -> str:
    return f"candidate:{name}"


def _file_name(mixture: Mixture, setup: str) -> str:
    readable = re.sub(r"[^\w.+-]", "-", str(mixture), flags=re.ASCII)[:80]
    return f"{readable}.{digest(setup, mixture.shares)[:16]}.ncoh"


def _stored(path: Path | None) -> Trajectories | None:
    if path is not None and path.exists():
        with suppress(StoreError):
            return load(path)
        path.unlink()  # cut short while it was written
    return None


def _check_writable(store: Path) -> None:
    try:
        store.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=store).close()
    except OSError as error:
        raise StoreError(f"Cannot write to the folder {store}: {error.strerror}. Choose another.") from error


def _is_constant(run: Trajectories) -> bool:
    """What a training that diverged without a NaN usually leaves: dead or saturated units."""
    _, m2, m3, _ = run.source_domain.moments[0, -1]
    return bool(m3 - m2 <= ROUNDING * m3)


def _with_shapes(layers: Sequence[str], model: nn.Module) -> tuple[str, ...]:
    """The layers with their weights' shapes, but for the last one: datasets differ in their classes."""
    modules = dict(model.named_modules())
    weights = {layer: next(modules.get(layer, nn.Identity()).parameters(), None) for layer in layers}
    shapes = [(layer, f" {list(weight.shape)}") for layer, weight in weights.items() if weight is not None]
    return tuple(layer + dict(shapes[:-1]).get(layer, "") for layer in layers)
