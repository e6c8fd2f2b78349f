"""A saved `state_dict()`, in one file or in shards. The other formats refine this one."""

import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError

from ..files import Allocate, WeightFile
from ..records import Fetched
from .keys import match_keys, tensors_of

# What a format has learnt from a run's earlier checkpoints: by their layout, each model key's stored name.
Renamings = dict[Hashable, dict[str, str]]


class StateDict:
    def __init__(self, files: Mapping[str, WeightFile], ema: bool) -> None:
        self.files = files
        self.stored = {
            key: (file, stored)
            for file in files.values()
            for key, stored in ((ema and file.weights.ema) or file.weights.raw).items()
        }
        self.shapes = {key: stored.shape for key, (_, stored) in self.stored.items()}

    def fetch(self, model: nn.Module, allocate: Allocate, renamings: Renamings) -> Fetched:
        own = tensors_of(model)
        read_once = cache(partial(WeightFile.read, allocate=allocate))  # tied weights stay one tensor
        keys = self.match(self.shapes, model).items()
        return Fetched({key: _shaped_like(read_once(*self.stored[source]), own[key]) for key, source in keys})

    def write(self, state: Mapping[str, Tensor], model: nn.Module, folder: Path) -> None:
        """Copy the files into `folder`, with `state` in the place of their weights."""
        new = {self.stored[source]: state[key] for key, source in self.match(self.shapes, model).items()}
        for name, file in self.files.items():
            # Loaders differ on whether they take the raw or the EMA weights, so both are replaced.
            for weights in (file.weights.raw, file.weights.ema) if file.weights.ema else ():
                with suppress(CoherenceError):  # an average in a layout of its own is no loader's choice
                    keys = self.match({key: stored.shape for key, stored in weights.items()}, model)
                    new |= {(file, weights[source]): state[key] for key, source in keys.items()}
            own = [(stored, tensor) for (owner, stored), tensor in new.items() if owner is file]
            file.write_copy(folder / name, own)

    def match(self, shapes: Mapping[str, tuple[int, ...]], model: nn.Module) -> dict[str, str]:
        """For each key of the model that the checkpoint sets, its stored key."""
        wanted = tensors_of(model)
        composite = any(file.weights.composite for file in self.files.values())
        if type(model).__module__ == "timm.models.convnext" and "downsample_layers.0.0.weight" in shapes:
            renamed = _timm_names(shapes, model)
            keys = match_keys({key: shape for key, (_, shape) in renamed.items()}, wanted)
            return {key: renamed[name][0] for key, name in keys.items()}
        return match_keys(shapes, wanted, composite)


def _timm_names(
    shapes: Mapping[str, tuple[int, ...]], model: nn.Module
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """timm's name for each tensor of the original ConvNeXt code, with its stored key and timm's shape."""
    convert = sys.modules[type(model).__module__].checkpoint_filter_fn
    renamed: dict[str, tuple[str, tuple[int, ...]]] = {}
    for key, shape in shapes.items():
        try:
            converted = convert({key: torch.empty(shape, device="meta")}, model)
        except (KeyError, RuntimeError):  # another size of ConvNeXt: left for the mismatch to report
            converted = {key: torch.empty(shape, device="meta")}
        renamed |= {name: (key, tuple(tensor.shape)) for name, tensor in converted.items()}
    return renamed


def _shaped_like(tensor: Tensor, own: Tensor) -> Tensor:
    same = nn.parameter.is_lazy(own) or tensor.shape == own.shape
    return tensor if same else tensor.reshape(own.shape)
