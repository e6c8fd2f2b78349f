"""A series of hub revisions, one a step (Pythia, OLMo), fetched one at a time."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from neural_coherence._checkpoints.discovery import MAX_CHECKPOINTS, Series
from neural_coherence._checkpoints.formats.companions import is_companion
from neural_coherence._checkpoints.records import Checkpoint, Skipped
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._checkpoints.saved import CheckpointFile
from neural_coherence._checkpoints.scores import Log, SourceScores
from neural_coherence._checkpoints.steps import STEP_WORDS, labelled_number
from neural_coherence._checkpoints.trainers import Trainer
from neural_coherence._errors import CoherenceError, require
from neural_coherence._files import read_json
from neural_coherence._models.by_name import BuiltModel, Shapes
from neural_coherence._models.from_config import from_config

SCHEME = "hf://"


class Hub(Trainer):
    """`hf://org/name`, or `hf://org/name@PATTERN` for the revisions whose names match."""

    name = "hub revisions"
    keep_more = "Choose a repository or a pattern with more revisions named like step1000."

    def __init__(self, address: str) -> None:
        self.address = address
        self.repository, _, pattern = address.removeprefix(SCHEME).partition("@")
        self._api = require("huggingface_hub", "transformers").HfApi()
        with self._reaching(f"Cannot list the revisions of {self.repository}"):
            refs = self._api.list_repo_refs(self.repository)
        commits = {ref.name: ref.target_commit for ref in (*refs.tags, *refs.branches)}
        names = [name for name in commits if fnmatchcase(name, pattern or "*")]
        steps = {name: step for name in names if (step := labelled_number(name, STEP_WORDS)) is not None}
        self._check(address, list(steps))
        order = sorted(steps, key=steps.__getitem__)
        self.commits = [commits[name] for name in order]
        self.addresses = [self._address(name) for name in order]
        skipped = [
            Skipped(self._address(name), "its name has no step") for name in names if name not in steps
        ]
        self.series = Series(
            [CheckpointFile(Path(name)) for name in order], [steps[n] for n in order], skipped, []
        )
        super().__init__(self.series.saved, folders=[])

    def read_log(self) -> Log:
        return Log(self.repository)

    def config_places(self) -> list[str]:
        return [self.repository]

    def build_model(self, shapes: Shapes) -> BuiltModel:
        with tempfile.TemporaryDirectory(prefix="ncoh-") as folder:
            with self._reaching(f"Cannot fetch the config of {self.repository}"):
                self._download(self.commits[-1], ["config.json"], Path(folder))
            return from_config(read_json(Path(folder) / "config.json"), self.addresses[-1])

    @contextmanager
    def fetch(self, checkpoint: Checkpoint, whole: bool) -> Iterator[Path]:
        commit = str(checkpoint.revision)
        # Not into the hub's cache: a series is hundreds of times the size of its model.
        with tempfile.TemporaryDirectory(prefix="ncoh-") as folder:
            # No fault of the checkpoint's: to leave it out would let the network decide the pick.
            with self._reaching(f"The download of {checkpoint.path} failed"):
                names = self._api.list_repo_files(self.repository, revision=commit)
                weights = _matching(names, ["model*.safetensors*"]) or _matching(
                    names, ["pytorch_model*.bin*"]
                )
                others = filter(is_companion, names) if whole else _matching(names, ["config.json"])
                self._download(commit, list(dict.fromkeys([*weights, *others])), Path(folder))
            yield Path(folder)

    def _download(self, commit: str, names: Sequence[str], folder: Path) -> None:
        for name in names:
            self._api.hf_hub_download(self.repository, name, revision=commit, local_dir=folder)

    def _address(self, revision: str) -> str:
        return f"{SCHEME}{self.repository}@{revision}"

    def _check(self, address: str, names: Sequence[str]) -> None:
        if not names:
            raise CoherenceError(f"{address} has no revisions named like step1000.")
        if len(names) > MAX_CHECKPOINTS:
            raise CoherenceError(
                f"{address} has over {MAX_CHECKPOINTS:,} revisions. Add a pattern: @step*000"
            )
        stages = defaultdict(list)  # each stage of training counts its steps anew
        for name in names:
            stages[re.sub(r"(steps?|tokens)([-_=]?)[\d.]+[kKMBT]?", r"\1\2*", name)].append(name)
        if len(stages) > 1:
            listed = [f"  {self._address(stage)} ({len(members)} saved)" for stage, members in stages.items()]
            raise CoherenceError(
                "\n".join([f"{address} holds {len(stages)} series. Pass one of:", *listed[:20]])
            )

    @staticmethod
    @contextmanager
    def _reaching(what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client's errors share no base with those of its transport
            reason = " ".join(str(error).split())[:300]
            raise CoherenceError(f"{what}: {reason or type(error).__name__}") from error


class HubRun(SavedRun):
    def __init__(self, hub: Hub, found: SourceScores, trust_pickle: bool) -> None:
        super().__init__(hub.series, hub, found, trust_pickle)
        self.checkpoints = tuple(
            replace(checkpoint, path=address, revision=commit)
            for checkpoint, address, commit in zip(self.checkpoints, hub.addresses, hub.commits, strict=True)
        )
        self._hub, self.address = hub, hub.address

    @contextmanager
    def _on_disk(self, checkpoint: Checkpoint, whole: bool) -> Iterator[Path]:
        with self._hub.fetch(checkpoint, whole) as folder:
            yield folder


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if "/" not in name and any(fnmatchcase(name, p) for p in patterns)]
