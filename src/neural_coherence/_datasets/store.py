"""The folder that keeps a search's trials, each in a stored result of its own."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
import xxhash
from torch import nn

from neural_coherence._datasets.examples import ExampleSets
from neural_coherence._datasets.mixtures import Mixture
from neural_coherence._errors import CoherenceError, StoreError
from neural_coherence._measure.fingerprint import digest, weights_digest
from neural_coherence._readers.examples import Preprocessing, read_examples
from neural_coherence._trajectories import Trajectories, load


class TrialStore:
    """A trial's name changes with the examples and with how they are measured."""

    def __init__(self, folder: Path, examples: ExampleSets, options: Mapping[str, Any]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise StoreError(
                f"Cannot write to the folder {folder}: {error.strerror}. Choose another."
            ) from error
        deciding = {k: v for k, v in sorted(options.items()) if k != "batch_size" and v is not None}
        described = {name: _described(name, value, examples, options) for name, value in deciding.items()}
        self._folder, self._setup = folder, digest(examples.digest, described)
        self._first_setup = _in_format_1(examples, deciding)

    def find(self, mixture: Mixture) -> Trajectories | None:
        for setup in filter(None, (self._setup, self._first_setup)):
            with suppress(StoreError):
                return load(self._path(mixture, setup))
        return None

    def keep(self, mixture: Mixture, trial: Trajectories) -> None:
        path = self._path(mixture, self._setup)
        path.unlink(missing_ok=True)  # cut short while it was written, or `find` would have had it
        trial.save(path)

    def _path(self, mixture: Mixture, setup: str) -> Path:
        readable = re.sub(r"[^\w.+-]", "-", str(mixture), flags=re.ASCII)[:80]
        return self._folder / f"{readable}.{digest(setup, mixture.shares)[:16]}.ncoh"


def _described(name: str, value: Any, examples: ExampleSets, options: Mapping[str, Any]) -> object:
    """`preprocess` is known by what it makes of the targets. `forward` needs a model, so by its text."""
    if name == "preprocess":
        prepare = Preprocessing(nn.Identity(), preprocess=value, text_column=options.get("text_column"))
        with suppress(CoherenceError):
            return [
                read_examples(one, prepare, role="target", limit=8).digest
                for one in examples.targets.values()
            ]
    with suppress(OSError, TypeError):
        return inspect.getsource(value), repr(inspect.getclosurevars(value).nonlocals)
    return repr(value)


def _in_format_1(examples: ExampleSets, options: Mapping[str, Any]) -> str | None:
    """What format 1 named these settings. It named a function by its bytecode, which proves too little."""

    def plain(value: object) -> object:
        return [plain(one) for one in value] if isinstance(value, list | tuple) else repr(value)

    if any(map(callable, options.values())):
        return None
    identity = [plain(("Identity.forward", _torch_in_format_1(), None)), None]
    model: object = [plain(list(options.items())), identity], [("", ("Identity", []))]
    return digest(1, examples.digest, digest(model, weights_digest({})))


def _torch_in_format_1() -> str:
    source = xxhash.xxh3_128_hexdigest(Path(inspect.getfile(nn.Identity)).read_bytes())
    return f"torch.nn.modules.linear {torch.__version__} {source}"
