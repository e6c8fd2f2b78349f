"""A training run behind one interface, whichever trainer wrote it."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError, CoherenceError

from .discovery import Series
from .files import Allocate, fresh_bytes
from .formats import Renamings, StateDict, format_of
from .models import Shapes, from_spec
from .records import BuiltModel, Checkpoint, Fetched
from .saved import FOLDER_WEIGHTS, open_checkpoint
from .scores import Scoring
from .trainers import Trainer

# What a model's folder needs besides weights: configs, vocabularies, chat templates.
COMPANIONS = (
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "*processor_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*piece*.model",
    "*.spm",
    "chat_template.*",
)


class Run:
    is_local = True

    def __init__(self, series: Series, trainer: Trainer, scoring: Scoring, trust_pickle: bool) -> None:
        self.trainer = trainer.name
        self.keep_more = trainer.keep_more
        self.config_places = tuple(dict.fromkeys(trainer.config_places()))
        self.checkpoints = tuple(
            Checkpoint(step, str(one.path), scoring.by_path.get(str(one.path)))
            for one, step in zip(series.saved, series.steps, strict=True)
        )
        self.skipped = tuple(series.skipped)
        self.metric = scoring.metric
        self.higher_is_better = scoring.higher_is_better
        self.weights = "EMA" if scoring.ema else "raw"
        self.notes = (*series.notes, *scoring.notes)
        self._trainer = trainer
        self._trust_pickle = trust_pickle
        self._renamings: Renamings = {}

    def build_model(self, spec: str | None = None) -> BuiltModel:
        """The architecture that `spec` names, or else the one that the run's own files name."""
        # Seeded, so that what a checkpoint does not hold (a random buffer) is the same in every sweep.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if spec is None or spec == self._trainer.model_spec():
                return self._trainer.build_model(self._shapes())
            return from_spec(spec, self._shapes())

    def read(self, checkpoint: Checkpoint, model: nn.Module) -> dict[str, Tensor]:
        """CPU tensors under the keys of `model.state_dict()`; for an adapter, under its own among them.

        `model` is left unchanged. Raises `CheckpointError` if this one checkpoint is unusable, and
        `CoherenceError` if its weights do not fit the model.
        """
        return self.fetch(checkpoint, model).state()

    def fetch(self, checkpoint: Checkpoint, model: nn.Module, allocate: Allocate = fresh_bytes) -> Fetched:
        """The slow half of `read`, which may run in a thread while the model computes."""
        with self._on_disk(checkpoint) as path, open_checkpoint(path, self._trust_pickle) as files:
            return format_of(path, model)(files, self.weights == "EMA").fetch(
                model, allocate, self._renamings
            )

    def write(self, state: Mapping[str, Tensor], like: Checkpoint, model: nn.Module, out: Path) -> None:
        """Save `state`, keyed as `read` returns it, as a checkpoint of the same kind as `like`."""
        _refuse_to_overwrite(out)
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
                draft = Path(scratch) / "draft"
                draft.mkdir()
                with self._on_disk(like) as path, open_checkpoint(path, self._trust_pickle) as files:
                    kind = format_of(path, model)
                    kind(files, self.weights == "EMA").write(state, model, draft)
                    if path.is_dir():
                        self._complete_folder(draft, path)
                    else:
                        draft /= path.name
                _refuse_to_overwrite(out)
                draft.rename(out)
        except CheckpointError as error:
            raise CoherenceError(f"Cannot write {out} in the format of {like.path}: {error}.") from error
        except OSError as error:
            raise CoherenceError(f"Cannot write {out}: {error.strerror or error}.") from error

    @contextmanager
    def _on_disk(self, checkpoint: Checkpoint) -> Iterator[Path]:
        yield Path(checkpoint.path)

    def _shapes(self) -> Shapes:
        for checkpoint in reversed(self.checkpoints):
            try:
                with open_checkpoint(Path(checkpoint.path), self._trust_pickle) as files:
                    return StateDict(files, ema=False).shapes
            except CheckpointError:
                continue
        return {}

    def _complete_folder(self, draft: Path, like: Path) -> None:
        """Add what the weights need to be loaded. A tokenizer may have been saved once, for the whole run."""
        folders = (like, *self._trainer.folders[:1])
        files = [file for folder in folders for pattern in COMPANIONS for file in folder.glob(pattern)]
        if not any((draft / name).exists() for name in FOLDER_WEIGHTS):  # shards, copied one by one
            files += like.glob("*.index.json")
        for file in files:
            if file.is_file() and not (draft / file.name).exists():
                shutil.copyfile(file, draft / file.name)


def _refuse_to_overwrite(out: Path) -> None:
    if os.path.lexists(out):
        raise CoherenceError(f"{out} exists already. Choose another name.")
