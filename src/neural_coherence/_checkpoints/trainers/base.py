"""What differs between trainers. The defaults describe a hand-written loop."""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.event_scores import events_near, fill_from_events, if_readable
from neural_coherence._checkpoints.folders import weight_paths
from neural_coherence._checkpoints.records import Checkpoint
from neural_coherence._checkpoints.scores import Log
from neural_coherence._checkpoints.steps import EPOCH_WORDS, STEP_WORDS, epoch_of, homes_of
from neural_coherence._copies import with_small_files
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._models.by_name import HOW_TO_NAME, BuiltModel, Shapes
from neural_coherence._results.stamps import digest
from neural_coherence._urls import as_path, url_of

_SETTINGS = (".json", ".yaml", ".txt", ".model", ".spm", ".tiktoken", ".codes", ".jinja")


class Trainer:
    name = "plain files"
    keep_more = "Save each epoch to a file of its own, with the epoch in its name."
    from_zero = False  # whether it is known to count from 0
    address: str | None = None  # on the hub

    def __init__(self, series: Series) -> None:
        self.series = series
        self.files = [one for one in series.files if not one.problem]
        self.facts = self.files[-1].facts
        self._settings: dict[Path, Path] = {}

    @cached_property
    def folders(self) -> list[Path]:
        """Where the run's other files may lie: from the checkpoints' folder up to the run's."""
        (home,), root = homes_of(self.files[-1:]), self.series.root
        above = [folder for folder in home.parents if root is not None and folder.is_relative_to(root)]
        if not above and home.name.lower() in ("checkpoints", "ckpts", "ckpt", "weights"):
            above = [home.parent]
        return [folder for folder in (home, *above) if folder.is_dir()]

    def wrote_this(self) -> bool:
        return True

    def validates_ema(self) -> bool:
        """Whether its validation ran on the averaged weights."""
        return "message_hub" in self.facts and self.files[-1].has_ema  # as MMEngine's does

    def read_log(self) -> Log:
        log = self.stored_scores()
        if files := events_near(self.folders, self.series):
            with if_readable(log):
                fill_from_events(log, files, self.series, self.from_zero)
        return log

    def stored_scores(self) -> Log:
        log = Log("the checkpoints", of_ema=self.validates_ema())
        for one in self.files:
            values = one.facts | section(one.facts, "metrics")
            log.add(one.path, {k: v for k, v in values.items() if k not in STEP_WORDS + EPOCH_WORDS})
        return log

    def build_model(self, shapes: Shapes) -> BuiltModel:
        raise CoherenceError(f"The run's files do not say which architecture was trained. {HOW_TO_NAME}")

    def model_spec(self) -> str | None:
        """The `--model` that names what `build_model` builds, if there is one."""
        return None

    def config_places(self) -> list[Path | str]:
        """Folders, and names on the hub."""
        return [*self.folders]

    def settings_in(self, folder: Path) -> Path:
        """A local folder with its configs and vocabularies, since other libraries read those."""
        if folder not in self._settings:
            self._settings[folder] = with_small_files(folder, _SETTINGS)
        return self._settings[folder]

    def checkpoint(self, path: Path, step: int, score: float | None, ema: bool) -> Checkpoint:
        revision = None
        with suppress(CheckpointError, FileNotFoundError):
            stats = [
                url.stat() for part in (weight_paths(path) if url_of(path) else ()) if (url := url_of(part))
            ]
            if stats and all(stat.version for stat in stats):
                revision = digest(str(path), stats, ema)
        return Checkpoint(step, self.series.name or str(path), score, revision)

    def on_disk(self, checkpoint: Checkpoint, whole: bool) -> AbstractContextManager[Path]:
        return nullcontext(self.files[0].path if self.series.name else as_path(checkpoint.path))

    def epochs(self) -> dict[str, int]:
        return {str(one.path): epoch for one in self.files if (epoch := epoch_of(one)) is not None}

    def find(self, name: str) -> Path | None:
        return next((folder / name for folder in self.folders if (folder / name).is_file()), None)


def section(facts: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The dictionary nested under `keys`, or an empty one."""
    for key in keys:
        inner = facts.get(key)
        facts = inner if isinstance(inner, dict) else {}
    return facts
