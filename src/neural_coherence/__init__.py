"""Pick the checkpoint to ship from a handful of unlabeled examples of the data it will meet."""

import importlib
from typing import TYPE_CHECKING

from neural_coherence._errors import CheckpointError, CoherenceError, StoreError, UndefinedRuleError
from neural_coherence._selection import Selection, select_checkpoint
from neural_coherence._trajectories import Trajectories, load

if TYPE_CHECKING:
    from neural_coherence._datasets.mixed import MixedDataset
    from neural_coherence._datasets.search import DatasetSearch, select_dataset
    from neural_coherence._datasets.selection import DatasetSelection
    from neural_coherence._export.average import average
    from neural_coherence._measure.recorder import Recorder
    from neural_coherence._measure.sweep import measure
    from neural_coherence._report.entry import figures, report

__all__ = [
    "CheckpointError",
    "CoherenceError",
    "DatasetSearch",
    "DatasetSelection",
    "MixedDataset",
    "Recorder",
    "Selection",
    "StoreError",
    "Trajectories",
    "UndefinedRuleError",
    "average",
    "figures",
    "load",
    "measure",
    "report",
    "select_checkpoint",
    "select_dataset",
]

# These import torch or matplotlib, which is slow; selecting from a stored result does without both.
_LAZY = {
    "average": "_export.average",
    "DatasetSearch": "_datasets.search",
    "DatasetSelection": "_datasets.selection",
    "figures": "_report.entry",
    "measure": "_measure.sweep",
    "MixedDataset": "_datasets.mixed",
    "Recorder": "_measure.recorder",
    "report": "_report.entry",
    "select_dataset": "_datasets.search",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
