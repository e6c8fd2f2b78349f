"""How a layer's own tensors can take up y -> scale * y + offset, channel by channel."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

Weights = dict[Tensor, Tensor]  # new values, by the model's own tensors


@contextmanager
def trying(weights: Mapping[Tensor, Tensor]) -> Iterator[None]:
    """The model computes with these values. Its own are set aside, never written to."""
    own = {tensor: tensor.data for tensor in weights}
    try:
        for tensor, value in weights.items():
            tensor.data = value.to(tensor)
        yield
    finally:
        for tensor, value in own.items():
            tensor.data = value


@dataclass(frozen=True, eq=False)
class Affine:
    """y = (weight + base) * x + bias. A tensor that is missing, or may not change, is None."""

    weight: Tensor | None
    bias: Tensor | None
    base: int = 0

    @property
    def scales(self) -> bool:
        return self.weight is not None

    @property
    def shifts(self) -> bool:
        return self.bias is not None

    def __call__(self, scale: Tensor, offset: Tensor) -> Weights:
        weights = {}
        if self.weight is not None:
            weights[self.weight] = (self.weight.float() + self.base) * scale - self.base
        if self.bias is not None:
            weights[self.bias] = self.bias * scale + offset
        return weights


@dataclass(frozen=True, eq=False)
class RunningStatistics:
    """y = (x - mean) / sqrt(variance + eps): a BatchNorm without weights."""

    mean: Tensor
    variance: Tensor
    eps: float

    scales = shifts = True

    def __call__(self, scale: Tensor, offset: Tensor) -> Weights:
        variance = ((self.variance + self.eps) / scale**2 - self.eps).clamp(min=0)
        return {self.variance: variance, self.mean: self.mean - offset * (variance + self.eps).sqrt()}


Fold = Affine | RunningStatistics
