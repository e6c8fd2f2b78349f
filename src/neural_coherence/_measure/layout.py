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
        """[example, D], in float32 or better, since squares overflow in half precision."""
        values = self.split(output if output.element_size() >= 4 else output.float(), count)
        if mask is not None and self.token_axes:
            for axis in reversed(self.token_axes):
                values = _mean_of_real_tokens(values, axis, mask)
        elif self.order:
            values = values.permute(self.order)
        return values.reshape(count, -1)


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


def _mean_of_real_tokens(values: Tensor, axis: int, mask: Tensor) -> Tensor:
    values = values.movedim(axis, 1)
    count, length = values.shape[:2]
    if length != mask.shape[1]:  # the model has resampled the sequence
        mask = mask[:, torch.arange(length, device=mask.device) * mask.shape[1] // length]
    weights = (mask / mask.sum(1, keepdim=True)).to(values)
    return (weights[:, None] @ values.reshape(count, length, -1)).view(count, *values.shape[2:])
