"""What a pass over examples gathers about the channels."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._models.layers import Call
from neural_coherence._probe.collectors import Collector
from neural_coherence._results.entries import Arrays
from neural_coherence._shift.sites import Site, Stem

KEPT_VALUES = 1 << 18  # of one example's patches


class ChannelMoments(Collector):
    """[2, example, channel] for each site, averaged over its calls."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.calls = self._sites = {call: site for site in sites for call in site.calls}

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._count, self._moments = count, dict[Site, Tensor]()

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        site = self._sites[call]
        moments = self._measured(site, call, output)
        if site not in self._moments:
            self._moments[site] = moments.new_zeros(2, self._count, moments.shape[2])
        self._moments[site][:, self.rows.start : self.rows.stop].add_(moments, alpha=1 / len(site.calls))

    def moments(self) -> Arrays:
        return {site.name: moments.cpu().numpy() for site, moments in self._moments.items()}

    def result(self) -> Arrays:
        """Under names that no other collector's can be, for the probe to check that they are finite."""
        return {f"channels of {name}": moments for name, moments in self.moments().items()}

    def _measured(self, site: Site, call: Call, output: object) -> Tensor:
        assert isinstance(output, Tensor)
        values, weights = site.calls[call].positions(output, site.axis, len(self.rows), self.mask)
        return moments_of(values.float(), weights)


class Correcting(ChannelMoments):
    """Changes each site's output as it passes, so that later sites are measured with that done.

    Args:
        correct: From a site's moments to its scale and offset. It needs all examples in one batch.
    """

    def __init__(
        self, sites: Sequence[Site], correct: Callable[[Site, np.ndarray], Sequence[Tensor]]
    ) -> None:
        super().__init__(sites)
        self._correct = correct

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        assert isinstance(output, Tensor)
        site = self._sites[call]
        scale, offset = self._correct(site, self._measured(site, call, output).cpu().numpy())
        channels_last = output.movedim(site.axis, -1)
        torch.addcmul(offset.to(output), channels_last, scale.to(output), out=channels_last)


class Patches(Collector):
    """`patches` has, for each example, what the stem's filters see of it: [position, value]."""

    def __init__(self, stem: Stem) -> None:
        self.calls, self._kernel = ((stem.layer, 0),), stem.layer.weight.shape[2:]

    def start(self, count: int, batch_size: int, role: str) -> None:
        self.patches: list[Tensor] = []

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        values = inputs[0]
        assert isinstance(values, Tensor)
        lacking = [max(0, size - has) for size, has in zip(self._kernel, values.shape[2:], strict=False)]
        if any(lacking):  # as the layer pads an input that is smaller than its filters
            values = nn.functional.pad(values, [side for size in lacking[::-1] for side in (0, size)])
        for axis, size in enumerate(self._kernel, 2):
            values = values.unfold(axis, size, size)
        if self._kernel:
            values = values.movedim(1, 1 + len(self._kernel)).flatten(1 + len(self._kernel))
        values = values.reshape(len(values), -1, values.shape[-1]).to(torch.float32, copy=True)
        is_padded = self.mask is not None and len(self._kernel) < 2
        real = (
            self.mask.float().mean(1).tolist() if self.mask is not None and is_padded else [1] * len(values)
        )
        for patches, share in zip(values, real, strict=True):
            patches = patches[: max(1, round(share * len(patches)))]
            self.patches.append(patches[:: math.ceil(patches.numel() / KEPT_VALUES)].contiguous())

    def result(self) -> Arrays:
        return {}


def moments_of(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """From [example, position, channel], and [example, position] where padding is to count for nothing."""
    if weights is None:
        return torch.stack([values.mean(1), values.square().mean(1)])
    return torch.stack([(weights[..., None] * one).sum(1) for one in (values, values.square())])
