"""The small values that a run hands out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: str
    score: float | None = None
    revision: str | None = None  # a hub commit hash: it names the content without fetching it


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class BuiltModel:
    """An architecture that fits the run. It holds no checkpoint's weights yet."""

    model: nn.Module
    preprocess: Callable[..., Any] | None = None
    forward: Callable[..., Any] | None = None
    description: str = ""
