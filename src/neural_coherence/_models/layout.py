"""From a layer's output, whatever its axes mean, to one vector an example."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


@dataclass(frozen=True)
class Layout:
    """Where the examples and the tokens lie in one layer's output.

    The batch axis may hold several parts of each example (Swin's windows, flattened tokens).
    `token_axes` and `order` count axes of `split`'s result.
    """

    batch_axis: int = 0
    interleaved: bool = False  # along the batch axis, the example changes faster than its part
    token_axes: tuple[int, ...] = ()
    order: tuple[int, ...] = ()  # memory order, so that flattening channels-last copies nothing

    def split(self, output: Tensor, count: int) -> Tensor:
        """[example, part, other axes...]"""
        if self.batch_axis:
            output = output.movedim(self.batch_axis, 0)
        if self.interleaved:
            return output.view(-1, count, *output.shape[1:]).transpose(0, 1)
        return output.view(count, -1, *output.shape[1:])

    def flatten(self, output: Tensor, count: int, mask: Tensor | None) -> Tensor:
        """[example, D]"""
        if mask is not None and self.token_axes:
            output = self.split(output, count)
            for axis in reversed(self.token_axes):
                output = _mean_of_real_tokens(output, axis, mask)
        elif self.order or self.batch_axis or self.interleaved:
            output = self.split(output, count)
            output = output.permute(self.order) if self.order else output
        return output.reshape(count, -1)

    def positions(
        self, output: Tensor, axis: int, count: int, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """[example, position, channel] for the channels along `axis`, and weights that leave out padding."""
        split = self.split(output, count)
        channels = split.ndim - 1 if axis == -1 else axis + 1
        values = split.movedim(channels, -1).reshape(count, -1, split.shape[channels])
        if mask is None or not (axes := [one for one in self.token_axes if one != channels]):
            return values, None
        shape = [count, *(size if one == axes[0] else 1 for one, size in enumerate(split.shape) if one)]
        real = _stretched(mask, split.shape[axes[0]]).view(shape).expand_as(split).select(channels, 0)
        real = real.reshape(count, -1)
        return values, real / real.sum(1, keepdim=True)


def first_tensor(output: object) -> Tensor | None:
    """A module's result proper: by convention the first item of a tuple or a `ModelOutput`."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output, batch_first=True)[0]
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        return next((found for found in map(first_tensor, output) if found is not None), None)
    return None


def _stretched(mask: Tensor, length: int) -> Tensor:
    """For a model that has resampled the sequence."""
    if length == mask.shape[1]:
        return mask
    return mask[:, torch.arange(length, device=mask.device) * mask.shape[1] // length]


def _mean_of_real_tokens(values: Tensor, axis: int, mask: Tensor) -> Tensor:
    values = (values if values.element_size() >= 4 else values.float()).movedim(axis, 1)
    count, length = values.shape[:2]
    mask = _stretched(mask, length)
    weights = (mask / mask.sum(1, keepdim=True)).to(values)
    # With `out`, the autocast that the model runs under does not round the mean.
    mean = torch.bmm(weights[:, None], values.reshape(count, length, -1), out=values.new_empty(0))
    return mean.view(count, *values.shape[2:])
