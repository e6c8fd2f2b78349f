"""What is kept of an encoder's activations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._models.layers import Call, Layer
from neural_coherence._models.layout import first_tensor
from neural_coherence._probe.collectors import Collector
from neural_coherence._results.entries import Arrays

MOST_LAYERS = 24


class ChannelMeans(Collector):
    """[example, channel] in layers spread over the depth: the mean over positions, scaled to length 1."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        # Only a layer's weight tells which of its axes has the channels.
        layers = [one for one in layers if _channels(one.call[0])] or layers
        chosen = (layers[round(index)] for index in np.linspace(0, len(layers) - 1, MOST_LAYERS))
        self.calls = self._layers = {one.call: one for one in chosen}
        self.names = tuple(one.name for one in self._layers.values())

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._batches: dict[str, list[Tensor]] = {name: [] for name in self.names}

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        layer, module, values = self._layers[call], call[0], first_tensor(output)
        assert values is not None
        is_first = values.ndim > 2 and (
            hasattr(module, "out_channels") or values.shape[1] == _channels(module) != values.shape[-1]
        )
        values, weights = layer.layout.positions(values, 1 if is_first else -1, len(self.rows), self.mask)
        means = values.float().mean(1) if weights is None else (weights[..., None] * values).sum(1)
        self._batches[layer.name].append(nn.functional.normalize(means.float()).cpu())

    def result(self) -> Arrays:
        return {name: torch.cat(batches).numpy() for name, batches in self._batches.items()}


def _channels(module: nn.Module) -> int:
    weight = next(module.parameters(), None)
    return len(weight) if weight is not None and weight.ndim else 0
