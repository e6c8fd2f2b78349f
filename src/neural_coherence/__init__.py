"""From a few unlabeled examples of the data that a model will meet: how it will fare, and a better one."""

import importlib
from typing import TYPE_CHECKING

from neural_coherence._errors import CheckpointError, CoherenceError, StoreError, UndefinedRuleError
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.trajectories import Trajectories, load
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.datasets.selection import DatasetSelection
from neural_coherence._rules.runs.selection import RunSelection
from neural_coherence._rules.select import select_checkpoint

if TYPE_CHECKING:
    from neural_coherence._datasets.mixed import MixedDataset
    from neural_coherence._datasets.search import DatasetSearch, select_dataset
    from neural_coherence._export.average import average
    from neural_coherence._export.ship import ship
    from neural_coherence._export.shipment import Shipment
    from neural_coherence._report.entry import figures, report
    from neural_coherence._shift.alignment import Alignment, align
    from neural_coherence._sweep.diagnose import diagnose
    from neural_coherence._sweep.measure import measure
    from neural_coherence._training.recorder import Recorder

__all__ = [
    "Alignment",
    "CheckpointError",
    "CoherenceError",
    "DatasetSearch",
    "DatasetSelection",
    "Diagnosis",
    "MixedDataset",
    "Recorder",
    "RunSelection",
    "Selection",
    "Shipment",
    "StoreError",
    "Trajectories",
    "UndefinedRuleError",
    "align",
    "average",
    "diagnose",
    "figures",
    "load",
    "measure",
    "report",
    "select_checkpoint",
    "select_dataset",
    "ship",
]

# These import torch or matplotlib, which is slow; selecting from a stored result does without both.
_LAZY = {
    "align": "_shift.alignment",
    "Alignment": "_shift.alignment",
    "average": "_export.average",
    "DatasetSearch": "_datasets.search",
    "diagnose": "_sweep.diagnose",
    "figures": "_report.entry",
    "measure": "_sweep.measure",
    "MixedDataset": "_datasets.mixed",
    "Recorder": "_training.recorder",
    "report": "_report.entry",
    "select_dataset": "_datasets.search",
    "ship": "_export.ship",
    "Shipment": "_export.shipment",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
