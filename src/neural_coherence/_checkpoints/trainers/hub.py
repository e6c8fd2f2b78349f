"""A series of hub revisions, one a step (Pythia, OLMo), fetched one at a time."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeGuard

from neural_coherence._checkpoints.checkpoint_file import CheckpointFile
from neural_coherence._checkpoints.discovery import MAX_CHECKPOINTS, Series
from neural_coherence._checkpoints.folders import is_companion
from neural_coherence._checkpoints.records import Checkpoint, Skipped
from neural_coherence._checkpoints.scores import Log
from neural_coherence._checkpoints.steps import STEP_WORDS, labelled_number
from neural_coherence._checkpoints.trainers.base import Trainer
from neural_coherence._errors import CoherenceError, require
from neural_coherence._files import read_json
from neural_coherence._models.by_name import BuiltModel, Shapes
from neural_coherence._models.from_config import from_config

SCHEME = "hf://"


def is_series(location: object) -> TypeGuard[str]:
    """A longer path, such as `hf://org/name/folder`, is a URL like any other."""
    return isinstance(location, str) and bool(re.fullmatch(rf"{SCHEME}[^/@]*(/[^/@]*)?(@.*)?", location))


class Hub(Trainer):
    """`hf://org/name`, or `hf://org/name@PATTERN` for the revisions whose names match."""

    name = "hub revisions"
    keep_more = "Choose a repository or a pattern with more revisions named like step1000."

    def __init__(self, address: str) -> None:
        self.address = address
        self.repository, _, pattern = address.removeprefix(SCHEME).partition("@")
        self._api = require("huggingface_hub", "transformers").HfApi()
        with reaching(f"Cannot list the revisions of {self.repository}"):
            refs = self._api.list_repo_refs(self.repository)
        commits = {ref.name: ref.target_commit for ref in (*refs.tags, *refs.branches)}
        names = [name for name in commits if fnmatchcase(name, pattern or "*")]
        steps = {name: step for name in names if (step := labelled_number(name, STEP_WORDS)) is not None}
        self._check(list(steps))
        self._commits = {Path(name): commits[name] for name in sorted(steps, key=steps.__getitem__)}
        skipped = [Skipped(self._at(name), "its name has no step") for name in names if name not in steps]
        files = list(map(CheckpointFile, self._commits))
        super().__init__(Series(files, sorted(steps.values()), skipped=skipped))
        self.folders = []

    def read_log(self) -> Log:
        return Log(self.repository)

    def config_places(self) -> list[Path | str]:
        return [self.repository]

    def checkpoint(self, path: Path, step: int, score: float | None, ema: bool) -> Checkpoint:
        return Checkpoint(step, self._at(path.as_posix()), score, self._commits[path])

    def build_model(self, shapes: Shapes) -> BuiltModel:
        newest, failure = self.files[-1].path, f"Cannot fetch the config of {self.repository}"
        with self._downloaded(self._commits[newest], ["config.json"], failure) as folder:
            return from_config(read_json(folder / "config.json"), self._at(newest.as_posix()))

    def on_disk(self, checkpoint: Checkpoint, whole: bool) -> AbstractContextManager[Path]:
        # No fault of the checkpoint's: to leave it out would let the network decide the pick.
        failure = f"The download of {checkpoint.path} failed"
        with reaching(failure):
            names = self._api.list_repo_files(self.repository, revision=checkpoint.revision)
        weights = _matching(names, "model*.safetensors*") or _matching(names, "pytorch_model*.bin*")
        others = filter(is_companion, names) if whole else _matching(names, "config.json")
        return self._downloaded(checkpoint.revision, dict.fromkeys([*weights, *others]), failure)

    @contextmanager
    def _downloaded(self, commit: str | None, names: Iterable[str], failure: str) -> Iterator[Path]:
        # Not into the hub's cache: a series is hundreds of times the size of its model.
        with tempfile.TemporaryDirectory(prefix="ncoh-") as folder:
            with reaching(failure):
                for name in names:
                    self._api.hf_hub_download(self.repository, name, revision=commit, local_dir=folder)
            yield Path(folder)

    def _at(self, revision: str) -> str:
        return f"{SCHEME}{self.repository}@{revision}"

    def _check(self, names: Sequence[str]) -> None:
        address = self.address
        if not names:
            raise CoherenceError(f"{address} has no revisions named like step1000.")
        if len(names) > MAX_CHECKPOINTS:
            raise CoherenceError(
                f"{address} has over {MAX_CHECKPOINTS:,} revisions. Add a pattern: @step*000"
            )
        # Each stage of training counts its steps anew.
        stages = Counter(re.sub(r"(steps?|tokens)([-_=]?)[\d.]+[kKMBT]?", r"\1\2*", name) for name in names)
        if len(stages) > 1:
            listed = [f"  {self._at(stage)} ({count} saved)" for stage, count in stages.items()][:20]
            raise CoherenceError("\n".join([f"{address} holds {len(stages)} series. Pass one of:", *listed]))


@contextmanager
def reaching(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no base with those of its transport
        reason = " ".join(str(error).split())[:300]
        raise CoherenceError(f"{failure}: {reason or type(error).__name__}") from error


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if "/" not in name and fnmatchcase(name, pattern)]
