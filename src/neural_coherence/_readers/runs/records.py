"""The small values that a run hands out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: str
    score: float | None = None
    revision: str | None = None  # a hub commit hash: it names the content without fetching it

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Fetched:
    """One checkpoint's tensors, in memory."""

    tensors: Mapping[str, Tensor]
    convert: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = dict  # to the model's keys and shapes
    converts_on_cpu: bool = False

    def state(self) -> dict[str, Tensor]:
        """Not while the model computes: converting may change torch's default dtype and generator."""
        return self.convert(self.tensors)


@dataclass(frozen=True)
class BuiltModel:
    """An architecture that fits the run. It holds no checkpoint's weights yet."""

    model: nn.Module
    preprocess: Callable[..., Any] | None = None
    forward: Callable[..., Any] | None = None
    description: str = ""
