"""What differs between trainers. The defaults describe a hand-written loop."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.records import Checkpoint
from neural_coherence._checkpoints.scores import Log
from neural_coherence._checkpoints.steps import EPOCH_WORDS, STEP_WORDS, epoch_of, homes_of
from neural_coherence._errors import CoherenceError
from neural_coherence._models.by_name import HOW_TO_NAME, BuiltModel, Shapes


class Trainer:
    name = "plain files"
    keep_more = "Save each epoch to a file of its own, with the epoch in its name."
    from_zero = False  # whether it is known to count from 0
    address: str | None = None  # on the hub

    def __init__(self, series: Series) -> None:
        self.series = series
        self.files = [one for one in series.files if not one.problem]
        self.facts = self.files[-1].facts

    @cached_property
    def folders(self) -> list[Path]:
        """Where the run's other files may lie: from the checkpoints' folder up to the run's."""
        (home,), root = homes_of(self.files[-1:]), self.series.root
        above = [folder for folder in home.parents if root is not None and folder.is_relative_to(root)]
        if not above and home.name.lower() in ("checkpoints", "ckpts", "ckpt", "weights"):
            above = [home.parent]
        return [home, *above]

    def wrote_this(self) -> bool:
        return True

    def validates_ema(self) -> bool:
        """Whether its validation ran on the averaged weights."""
        return "message_hub" in self.facts and self.files[-1].has_ema  # as MMEngine's does

    def read_log(self) -> Log:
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

    def config_places(self) -> list[str]:
        return [str(folder) for folder in self.folders]

    def checkpoint(self, path: Path, step: int, score: float | None) -> Checkpoint:
        return Checkpoint(step, self.series.name or str(path), score)

    def on_disk(self, checkpoint: Checkpoint, whole: bool) -> AbstractContextManager[Path]:
        return nullcontext(self.series.files[self.series.steps.index(checkpoint.step)].path)

    def epochs(self) -> dict[str, int]:
        return {str(one.path): epoch for one in self.files if (epoch := epoch_of(one)) is not None}

    def find(self, name: str) -> Path | None:
        return next((folder / name for folder in self.folders if (folder / name).is_file()), None)


def unreadable(log: Path) -> CoherenceError:
    return CoherenceError(
        f"{log} is damaged, or is a Git LFS pointer (run git lfs pull). Restore it, or pass --scores FILE."
    )


def section(facts: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The dictionary nested under `keys`, or an empty one."""
    for key in keys:
        inner = facts.get(key)
        facts = inner if isinstance(inner, dict) else {}
    return facts
