"""The small values that a run hands out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: str
    score: float | None = None
    revision: str | None = None  # from a hub commit or a URL's ETag: it names the content without fetching it

    def __str__(self) -> str:
        return self.path

    @property
    def location(self) -> str:
        """Absolute, since a stored result is read from anywhere."""
        return self.path if "://" in self.path else str(Path(self.path).absolute())


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(frozen=True)
class Fetched:
    """One checkpoint's tensors, in memory."""

    tensors: Mapping[str, Tensor]
    convert: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = dict  # to the model's keys and shapes
    converts_on_cpu: bool = False

    def state(self) -> dict[str, Tensor]:
        """Not while the model computes: converting may change torch's default dtype and generator."""
        return self.convert(self.tensors)
