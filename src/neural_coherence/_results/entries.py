"""A result in parts: what all its checkpoints share, and each checkpoint's own numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neural_coherence._results.notes import Note

Arrays = dict[str, np.ndarray]
# The tasks' own source scores, under their names in a reading, and whether higher is better.
SCORES = {"accuracy": True, "F1": True, "mIoU": True, "R squared": True, "loss": False}


@dataclass(frozen=True)
class ExampleInfo:
    count: int | None
    labels: list[Any] | None = None
    labels_are_outputs: bool = False  # they have the form of the task's predictions; else they number classes


@dataclass(frozen=True)
class Origin:
    """How the checkpoints were opened, so that averaging can open them the same way."""

    ema: bool = False
    hub: str | None = None  # the series, if the checkpoints are hub revisions


@dataclass(frozen=True)
class Header:
    """What all checkpoints of a result have in common."""

    layers: Sequence[str]
    source: ExampleInfo
    targets: dict[str, ExampleInfo]
    higher_is_better: bool = True
    metric: str | None = None
    notes: Sequence[Note] = ()  # what was assumed
    skipped: Sequence[str] = ()  # files that are no checkpoints of their own
    left_out: Sequence[str] = ()  # checkpoints that could not be used
    expected: int | None = None  # how many checkpoints there are, while the sweep is unfinished
    origin: Origin = Origin()
    precision: str | None = None  # of the forward pass; unknown for moments from elsewhere
    task: str = "classification"  # what the targets' outputs mean, if they have any
    task_origin: str = ""  # how that is known; empty for moments from elsewhere, and in format 1
    classes: Sequence[str] = ()  # each output's name, or "", if any is known


@dataclass(frozen=True)
class Entry:
    """One checkpoint."""

    step: int
    path: str | None
    score: float | None
    arrays: Arrays
    key: str | None = None
    stamp: str | None = None  # of its files, when they were measured
