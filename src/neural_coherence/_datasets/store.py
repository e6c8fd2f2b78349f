"""The folder that keeps a search's trials, each in a stored result of its own."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import nn

from neural_coherence._datasets.examples import CandidateExamples
from neural_coherence._errors import CoherenceError, StoreError
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._models.weights import weights_digest
from neural_coherence._results.domain import Domain
from neural_coherence._results.entries import Header
from neural_coherence._results.stamps import digest
from neural_coherence._results.store import make_folder
from neural_coherence._results.trajectories import Trajectories, load
from neural_coherence._rules.datasets.mixtures import Mixture
from neural_coherence._rules.datasets.trials import Trial
from neural_coherence._settings import ProbeSettings

UNDECIDING = ("batch_size", "check_setup", "diagnose")  # the settings that leave a trial as it is


class TrialStore:
    """A trial's name changes with the examples and with how they are measured."""

    def __init__(self, folder: Path, examples: CandidateExamples, settings: ProbeSettings) -> None:
        make_folder(folder)
        given = sorted(vars(settings).items())
        deciding = {name: value for name, value in given if value is not None and name not in UNDECIDING}
        described = {name: _described(name, value, examples, settings) for name, value in deciding.items()}
        self._folder = folder
        self._setups = digest(examples.digest, described), *_in_format_1(examples, deciding)

    def find(self, mixture: Mixture) -> Trial | None:
        for setup in self._setups:
            with suppress(StoreError):
                stored = load(self._path(mixture, setup))
                sets: dict[str, dict[str, Domain]] = {"target": {}, "candidate": {}}
                for key, domain in stored.target_domains.items():
                    role, _, name = key.partition(":")
                    sets[role][name] = domain
                return Trial(stored.layers, stored.header.notes, *sets.values())
        return None

    def keep(self, mixture: Mixture, trial: Trial) -> None:
        """As a result of one checkpoint, with the candidates among its targets."""
        domains = {f"target:{name}": one for name, one in trial.targets.items()}
        domains |= {f"candidate:{name}": one for name, one in trial.candidates.items()}
        source = next(iter(trial.candidates.values()))
        header = Header(trial.layers, source.info, {}, notes=trial.notes)
        path = self._path(mixture, self._setups[0])
        path.unlink(missing_ok=True)  # cut short while it was written, or `find` would have had it
        Trajectories(np.zeros(1, int), (None,), None, source, domains, header, (None,), (None,)).save(path)

    def _path(self, mixture: Mixture, setup: str) -> Path:
        readable = re.sub(r"[^\w.+-]", "-", str(mixture), flags=re.ASCII)[:80]
        return self._folder / f"{readable}.{digest(setup, mixture.shares)[:16]}.ncoh"


def _described(name: str, value: Any, examples: CandidateExamples, settings: ProbeSettings) -> object:
    """`preprocess` is known by what it makes of the targets. `forward` needs a model, so by its text."""
    if name == "preprocess":
        prepare = Preprocessing(nn.Identity(), preprocess=value, text_column=settings.text_column)
        read = partial(read_examples, preprocessing=prepare, role="target", limit=8)
        with suppress(CoherenceError):
            return [read(one).digest for one in examples.targets.values()]
    with suppress(OSError, TypeError):
        return inspect.getsource(value), repr(inspect.getclosurevars(value).nonlocals)
    return repr(value)


def _in_format_1(examples: CandidateExamples, options: Mapping[str, Any]) -> Iterator[str]:
    """What format 1 may have named these settings, unless one is a function, which it knew by bytecode."""

    def plain(value: object) -> object:
        return [plain(one) for one in value] if isinstance(value, list | tuple) else repr(value)

    identity = [plain(("Identity.forward", _torch_in_format_1(), None)), None]
    # It named only the options that were passed, and the command passed the empty patterns too.
    for unsaid in ({"groups": 20}, {"groups": 20, "include": (), "exclude": ()}):
        given = [(name, value) for name, value in options.items() if (name, value) not in unsaid.items()]
        model: object = [plain(given), identity], [("", ("Identity", []))]
        yield digest(1, examples.digest, digest(model, weights_digest({})))


def _torch_in_format_1() -> str:
    source = xxhash.xxh3_128_hexdigest(Path(inspect.getfile(nn.Identity)).read_bytes())
    return f"torch.nn.modules.linear {torch.__version__} {source}"
