"""A saved `state_dict()`, in one file or in shards. The other formats refine this one."""

import sys
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from neural_coherence._checkpoints.files import (
    Allocate,
    TensorRef,
    WeightFile,
    fresh_bytes,
    open_weight_file,
    trained_tensors,
)
from neural_coherence._checkpoints.folders import FOLDER_WEIGHTS, companions, holds_weights
from neural_coherence._checkpoints.formats.keys import match_keys, tensors_of
from neural_coherence._checkpoints.ranks import DEEPSPEED
from neural_coherence._checkpoints.records import Fetched
from neural_coherence._errors import CoherenceError
from neural_coherence._files import copy_file
from neural_coherence._models.by_name import Shapes

# What a format has learnt from a run's earlier checkpoints: by their layout, each model key's stored name.
Renamings = dict[Hashable, dict[str, str]]


class StateDict:
    def __init__(
        self, path: Path, shards: Mapping[str, WeightFile], ema: bool = False, trust_pickle: bool = False
    ) -> None:
        self.path, self.shards, self._ema, self._trust_pickle = path, shards, ema, trust_pickle
        self.stored = {
            key: (file, stored)
            for file in shards.values()
            for key, stored in ((ema and file.weights.ema) or file.weights.raw).items()
        }
        self.shapes = {key: stored.shape for key, (_, stored) in self.stored.items()}

    def fetch(
        self, model: nn.Module, allocate: Allocate = fresh_bytes, renamings: Renamings | None = None
    ) -> Fetched:
        own = tensors_of(model)
        read_once = cache(lambda file, stored: file.read(stored, allocate))  # tied weights stay one tensor
        keys = self.match(self.shapes, model).items()
        return Fetched({key: _shaped_like(read_once(*self.stored[source]), own[key]) for key, source in keys})

    def read_rest(self, model: nn.Module) -> dict[str, Tensor]:
        """What was trained beside the model, under `FILE:KEY`. The main files go by the empty name."""
        rest = {f":{key}": file.read(stored) for key, file, stored in self._beside(model)}
        for name in companions(self.path):
            if name not in self.shards and holds_weights(self.path / name):
                with open_weight_file(self.path / name, self._trust_pickle) as file:
                    rest |= {f"{name}:{key}": file.read(stored) for key, stored in trained_tensors(file.tree)}
        return rest

    def write(self, state: Mapping[str, Tensor], model: nn.Module, out: Path) -> None:
        """Copy the checkpoint to `out`, with `state` in the place of the model's weights and of the rest."""
        if self.path.is_dir():
            out.mkdir()
        self._write_weights(state, model, out)
        for name in sorted(set(companions(self.path)) - self.shards.keys()):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            if holds_weights(self.path / name):
                with open_weight_file(self.path / name, self._trust_pickle) as file:
                    places = {f"{name}:{key}": stored for key, stored in trained_tensors(file.tree)}
                    file.write_copy(out / name, [(places[key], state[key]) for key in places if key in state])
            else:
                copy_file(self.path / name, out / name)

    def _write_weights(self, state: Mapping[str, Tensor], model: nn.Module, out: Path) -> None:
        new = {(file, at): state[f":{key}"] for key, file, at in self._beside(model) if f":{key}" in state}
        new |= {place: state[key] for place, key in self._places(model).items()}
        for name, file in self.shards.items():
            raw, ema = file.weights.raw, file.weights.ema
            for key in raw.keys() & ema.keys():  # so that the rest goes with the model's weights in both
                chosen, other = (ema[key], raw[key]) if self._ema else (raw[key], ema[key])
                if (file, chosen) in new and chosen.shape == other.shape:
                    new[file, other] = new[file, chosen]
            own = [(stored, tensor) for (owner, stored), tensor in new.items() if owner is file]
            copy = out / name if self.path.is_dir() else out
            copy.parent.mkdir(exist_ok=True)
            file.write_copy(copy, own)
            if name.endswith(f"/{DEEPSPEED}"):  # its loader asks this file for the subfolder
                (out / "latest").write_text(copy.parent.name)
        if not self.shards.keys() & FOLDER_WEIGHTS:  # several, listed in an index
            for index in self.path.glob(f"*{Path(min(self.shards)).suffix}.index.json"):
                copy_file(index, out / index.name)

    def _places(self, model: nn.Module) -> dict[tuple[WeightFile, TensorRef], str]:
        """Where the model's tensors lie. Loaders differ on taking the raw or the EMA ones, so both count."""
        places = {self.stored[source]: key for key, source in self.match(self.shapes, model).items()}
        for file in self.shards.values():
            for weights in (file.weights.raw, file.weights.ema) if file.weights.ema else ():
                with suppress(CoherenceError):  # an average in a layout of its own is no loader's choice
                    keys = self.match({key: stored.shape for key, stored in weights.items()}, model)
                    places |= {(file, weights[source]): key for key, source in keys.items()}
        return places

    def _beside(self, model: nn.Module) -> Iterator[tuple[str, WeightFile, TensorRef]]:
        places = self._places(model)
        for file in self.shards.values():
            yield from ((key, file, at) for key, at in trained_tensors(file.tree) if (file, at) not in places)

    def match(self, shapes: Shapes, model: nn.Module) -> dict[str, str]:
        """For each key of the model that the checkpoint sets, its stored key."""
        composite = any(file.weights.composite for file in self.shards.values())
        if type(model).__module__ == "timm.models.convnext" and "downsample_layers.0.0.weight" in shapes:
            return _match_convnext(shapes, model)
        return match_keys(shapes, tensors_of(model), composite)


def _match_convnext(shapes: Shapes, model: nn.Module) -> dict[str, str]:
    """Tensors of the original ConvNeXt code have other names and shapes in timm's model."""
    convert = sys.modules[type(model).__module__].checkpoint_filter_fn
    sources, converted_shapes = {}, {}
    for key, shape in shapes.items():
        tensors = {key: torch.empty(shape, device="meta")}
        with suppress(KeyError, RuntimeError):  # another size of ConvNeXt: left for the mismatch to report
            tensors = convert(tensors, model)
        for name, tensor in tensors.items():
            sources[name], converted_shapes[name] = key, tuple(tensor.shape)
    return {key: sources[name] for key, name in match_keys(converted_shapes, tensors_of(model)).items()}


def _shaped_like(tensor: Tensor, own: Tensor) -> Tensor:
    same = nn.parameter.is_lazy(own) or tensor.shape == own.shape
    return tensor if same else tensor.reshape(own.shape)
