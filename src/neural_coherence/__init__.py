"""Pick the checkpoint to ship from a handful of unlabeled examples of the data it will meet."""

import importlib
from typing import TYPE_CHECKING

from neural_coherence._errors import CheckpointError, CoherenceError, StoreError, UndefinedRuleError
from neural_coherence._selection import Selection, select_checkpoint
from neural_coherence._trajectories import Trajectories, load

if TYPE_CHECKING:
    from neural_coherence._measure.average import average
    from neural_coherence._measure.recorder import Recorder
    from neural_coherence._measure.sweep import measure

__all__ = [
    "CheckpointError",
    "CoherenceError",
    "Recorder",
    "Selection",
    "StoreError",
    "Trajectories",
    "UndefinedRuleError",
    "average",
    "load",
    "measure",
    "select_checkpoint",
]

# These import torch, which takes seconds; selecting from a stored result does without it.
_NEED_TORCH = {"average": "average", "measure": "sweep", "Recorder": "recorder"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _NEED_TORCH:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}._measure.{_NEED_TORCH[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
