"""The search for weights that move the target back to the source.

Of no correction, the stem's, the norm layers' and both, the one is kept under which the examples' outputs
look healthiest, each having to earn a margin. Then the head's bias takes what shift is left.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neural_coherence._errors import CheckpointError
from neural_coherence._probe.readout import Outputs
from neural_coherence._results.entries import Arrays
from neural_coherence._results.trajectories import TARGET
from neural_coherence._rules.shift.symptoms import Symptoms
from neural_coherence._shift.collectors import ChannelMoments, Correcting
from neural_coherence._shift.folds import Weights, trying
from neural_coherence._shift.reference import Observation, Reference
from neural_coherence._shift.sites import Site, as_bias

NORM_STRENGTH = 0.3  # the share of their shift that the norm layers undo; later ones undo a share of the rest
STEM_MARGIN, NORM_MARGIN = 1.8, 1.3  # over the root of n: by how much each must lower the symptoms


@dataclass(frozen=True)
class Corrected:
    weights: Weights
    logits: np.ndarray  # of the target, under them
    moments: Arrays  # likewise
    stem: bool = False
    norms: bool = False
    head: bool = False


def search(reference: Reference, target: Observation) -> Corrected:
    assert reference.source.logits is not None and target.logits is not None
    steps = _Steps(reference, target, Symptoms(reference.source.logits))
    plain = Corrected({}, target.logits, target.moments)
    starts = [plain, *steps.stem(plain)]
    best = min([*starts, *(one for start in starts for one in steps.norms(start))], key=steps.penalty)
    if best.norms:  # their outputs were changed in passing, and the weights themselves must do as well
        best = min([*starts, *steps.run(best)], key=steps.penalty)
    return steps.head(best)


@dataclass(frozen=True)
class _Steps:
    """A step that cannot be taken gives an empty list."""

    reference: Reference
    target: Observation
    symptoms: Symptoms

    def penalty(self, tried: Corrected) -> float:
        margin = STEM_MARGIN * tried.stem + NORM_MARGIN * tried.norms
        return self.symptoms.of(tried.logits) + margin / math.sqrt(len(tried.logits))

    def stem(self, start: Corrected) -> list[Corrected]:
        """Moves the input's patches back to the source's moments, one principal component at a time."""
        stem, basis = self.reference.sites.stem, self.reference.basis
        if stem is None or basis is None or not stem.can_change:
            return []
        channels, moments = self.reference.channels[stem.name], self.target.moments[stem.name]
        scale, centre, offset = self._tensors(channels.correction(moments, strength=1, caution=1, cut=3))
        offset += (1 - scale) * centre
        filters = stem.layer.weight.flatten(1).float() @ basis
        weights = {stem.layer.weight: ((filters * scale) @ basis.T).view(stem.layer.weight.shape)}
        if stem.offset:
            tensor, sign = stem.offset
            weights[tensor] = tensor + sign * filters @ offset
        # The patches stay as they are, but the layer now takes them as if they were these.
        (mean, square), factor, added = moments, scale.cpu().numpy(), offset.cpu().numpy()
        moved = np.stack([factor * mean + added, factor * (factor * square + 2 * added * mean) + added**2])
        return self.run(
            replace(start, weights=weights, moments=start.moments | {stem.name: moved}, stem=True)
        )

    def norms(self, start: Corrected) -> list[Corrected]:
        """In one pass, in which each layer is measured with the earlier ones already corrected."""
        sites, weights = [site for site in self.reference.sites.layers if site.fold], dict(start.weights)

        def correct(site: Site, moments: np.ndarray) -> tuple[Tensor, Tensor]:
            assert site.fold
            if len(site.calls) > 1:  # one correction must serve all its calls, some of them yet to come
                moments = self.target.moments[site.name]
            channels = self.reference.channels[site.name]
            scale, centre, offset = self._tensors(channels.correction(moments, NORM_STRENGTH, caution=2))
            scale = scale if site.fold.scales else torch.ones_like(scale)
            offset = ((1 - scale) * centre + offset) * site.fold.shifts
            weights.update(site.fold(scale, offset))
            return scale, offset

        tried = self.run(start, Correcting(sites, correct)) if sites else []
        return [replace(one, weights=weights, norms=True) for one in tried]

    def head(self, start: Corrected) -> Corrected:
        bias, moved = self.reference.sites.head_bias, self.symptoms.bias(start.logits)
        if bias is None or not moved.any():
            return start
        weights = start.weights | {bias: start.weights.get(bias, bias) - as_bias(moved, bias)}
        return replace(start, weights=weights, logits=start.logits - moved, head=True)

    def run(self, tried: Corrected, correcting: Correcting | None = None) -> list[Corrected]:
        """With what its weights make of the examples, unless that overflows."""
        channels = correcting or ChannelMoments(self.reference.sites.layers)
        try:
            with trying(tried.weights):
                found = self.reference.outputs(
                    self.target.examples, TARGET, channels, together=bool(correcting)
                )
        except CheckpointError:
            return []
        return [replace(tried, logits=found[Outputs.name], moments=tried.moments | channels.moments())]

    def _tensors(self, arrays: tuple[np.ndarray, ...]) -> list[Tensor]:
        return [torch.from_numpy(one).to(self.reference.device, torch.float32) for one in arrays]
