"""What differs between trainers. The defaults describe a hand-written loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.saved import CheckpointFile
from neural_coherence._checkpoints.scores import Log
from neural_coherence._checkpoints.steps import EPOCH_WORDS, STEP_WORDS, epoch_of
from neural_coherence._errors import CoherenceError
from neural_coherence._models.by_name import HOW_TO_NAME, BuiltModel, Shapes


class Trainer:
    name = "plain files"
    keep_more = "Save each epoch to a file of its own, with the epoch in its name."
    from_zero = False  # whether it is known to count from 0

    def __init__(self, saved: Sequence[CheckpointFile], folders: Sequence[Path]) -> None:
        self.saved = saved  # the readable checkpoints, oldest first
        self.folders = folders  # where the run's other files may lie, nearest first
        self.facts = saved[-1].facts

    def wrote_this(self) -> bool:
        return True

    def validates_ema(self) -> bool:
        """Whether its validation ran on the averaged weights."""
        return False

    def read_log(self) -> Log:
        log = Log("the checkpoints")
        for one in self.saved:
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

    def epochs(self) -> dict[str, int]:
        return {str(one.path): epoch for one in self.saved if (epoch := epoch_of(one)) is not None}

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
