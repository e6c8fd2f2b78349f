"""A training run behind one interface, whichever trainer wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from neural_coherence._checkpoints.checkpoint_file import open_checkpoint
from neural_coherence._checkpoints.files import Allocate, fresh_bytes
from neural_coherence._checkpoints.formats import Renamings, StateDict, format_of
from neural_coherence._checkpoints.records import Checkpoint, Fetched
from neural_coherence._checkpoints.scores import SourceScores
from neural_coherence._checkpoints.trainers import Trainer
from neural_coherence._errors import CheckpointError
from neural_coherence._models.by_name import BuiltModel, Shapes, from_spec
from neural_coherence._models.calling import unwrapped


class SavedRun:
    def __init__(self, trainer: Trainer, found: SourceScores, trust_pickle: bool) -> None:
        series = trainer.series
        self.trainer = trainer.name
        self.keep_more = trainer.keep_more
        self.address = trainer.address
        self.config_places = tuple(
            place if isinstance(place, str) else str(trainer.settings_in(place))
            for place in dict.fromkeys(trainer.config_places())
        )
        self.folder = next(iter(trainer.folders), None)  # the one around the checkpoints
        self.checkpoints = tuple(
            trainer.checkpoint(one.path, step, found.by_path.get(str(one.path)), found.ema)
            for one, step in zip(series.files, series.steps, strict=True)
        )
        self.skipped = tuple(series.skipped)
        self.metric = found.metric
        self.higher_is_better = found.higher_is_better
        self.weights = "EMA" if found.ema else "raw"
        self.notes = (*series.notes, *found.notes)
        self._trainer = trainer
        self._trust_pickle = trust_pickle
        self._renamings: Renamings = {}

    @property
    def lacks_scores(self) -> bool:
        return all(one.score is None for one in self.checkpoints)

    @property
    def source_best(self) -> Checkpoint | None:
        """By the logged scores, if there are any."""
        scored = (one for one in self.checkpoints if one.score is not None)
        return max(
            scored, key=lambda one: (one.score or 0) * (1 if self.higher_is_better else -1), default=None
        )

    def model(self, given: nn.Module | str | None = None) -> BuiltModel:
        """The user's model, or the architecture that `given` names, or else the run's own."""
        built = self._build(given) if isinstance(given, str | None) else BuiltModel(unwrapped(given))
        return replace(built, config_places=self.config_places)

    def _build(self, spec: str | None) -> BuiltModel:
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
        with self.opened(checkpoint, model) as stored:
            return stored.fetch(model, allocate, self._renamings)

    @contextmanager
    def opened(self, checkpoint: Checkpoint, model: nn.Module, whole: bool = False) -> Iterator[StateDict]:
        """The checkpoint in its format. Unless `whole`, only the model's weights need to be there."""
        with self._trainer.on_disk(checkpoint, whole) as path, self.opened_at(path, model) as stored:
            yield stored

    @contextmanager
    def opened_at(self, path: Path, model: nn.Module) -> Iterator[StateDict]:
        """A file or folder, read as this run's checkpoints are."""
        with open_checkpoint(path, self._trust_pickle) as shards:
            yield format_of(path, model)(path, shards, self.weights == "EMA", self._trust_pickle)

    def _shapes(self) -> Shapes:
        for path in (one.path for one in reversed(self._trainer.files) if not self.address):
            with suppress(CheckpointError), open_checkpoint(path, self._trust_pickle) as shards:
                return StateDict(path, shards).shapes
        return {}
