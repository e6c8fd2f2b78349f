"""A folder from transformers' `save_pretrained`.

Saving renames keys, splits fused experts and drops tied weights. Only `from_pretrained` undoes that.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from neural_coherence._checkpoints.files import Allocate, TensorRef, WeightFile, fresh_bytes
from neural_coherence._checkpoints.formats.keys import match_keys, mismatch, shape_fault, tensors_of
from neural_coherence._checkpoints.formats.state_dict import Renamings, StateDict
from neural_coherence._checkpoints.records import Fetched
from neural_coherence._errors import CoherenceError
from neural_coherence._models.from_config import quiet_transformers


def is_transformers_model(model: nn.Module) -> bool:
    library = sys.modules.get("transformers")
    return library is not None and isinstance(model, library.PreTrainedModel)


class Pretrained(StateDict):
    def fetch(
        self, model: nn.Module, allocate: Allocate = fresh_bytes, renamings: Renamings | None = None
    ) -> Fetched:
        renamings = {} if renamings is None else renamings
        tensors = self._tensors(allocate)
        layout = id(model), *((key, tensor.dtype, tensor.shape) for key, tensor in tensors.items())
        if known := renamings.get(layout):
            return Fetched(tensors, lambda tensors: {key: tensors[name] for key, name in known.items()})

        def convert(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            names = {_identity(tensor): name for name, tensor in tensors.items()}
            loaded = _twin(model, tensors).state_dict()
            state = {key: loaded[name] for key, name in _pairs(loaded, model).items()}
            # Mostly it only renames. Then the run's other checkpoints need no model built around them.
            if all(_identity(tensor) in names for tensor in state.values()):
                renamings[layout] = {key: names[_identity(tensor)] for key, tensor in state.items()}
            return state

        return Fetched(tensors, convert, converts_on_cpu=True)

    def _write_weights(self, state: Mapping[str, Tensor], model: nn.Module, out: Path) -> None:
        twin = _twin(model, self._tensors(fresh_bytes))
        twin.load_state_dict({name: state[key] for key, name in _pairs(twin.state_dict(), model).items()})
        with quiet_transformers():
            twin.save_pretrained(out)

    def _beside(self, model: nn.Module) -> Iterator[tuple[str, WeightFile, TensorRef]]:
        return iter(())  # reading has found nothing in these files but the model

    def _tensors(self, allocate: Allocate) -> dict[str, Tensor]:
        return {key: file.read(stored, allocate) for key, (file, stored) in self.stored.items()}


def _identity(tensor: Tensor) -> object:
    """Equal for the same values in the same place, as long as nothing has written to them."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor._version


def _pairs(twin_state: Mapping[str, Tensor], model: nn.Module) -> dict[str, str]:
    """The user may have changed the model, or wrapped a part of it, since it was made from its config."""
    return match_keys({key: tensor.shape for key, tensor in twin_state.items()}, tensors_of(model))


def _twin(model: Any, tensors: Mapping[str, Tensor]) -> Any:
    """A second model of the same class, made of a checkpoint's tensors without copying them."""
    # The one common choice that a config does not record.
    options = {"add_pooling_layer": False} if getattr(model, "pooler", True) is None else {}
    with quiet_transformers(), torch.random.fork_rng(devices=[]):
        try:
            twin, report = type(model).from_pretrained(
                None,
                config=model.config,
                state_dict=dict(tensors),
                dtype=model.dtype,
                ignore_mismatched_sizes=True,  # so that they are reported below, with the rest
                output_loading_info=True,
                use_kernels=False,
                **options,
            )
        except (RuntimeError, TypeError, ValueError) as error:
            raise CoherenceError(
                f"{type(model).__name__}.from_pretrained cannot load the weights: {error}"
            ) from error
    misshapen = [shape_fault(*fault) for fault in sorted(report["mismatched_keys"])]
    # Only training uses it, and published speech models lack it.
    unused = {key for key in report["missing_keys"] if key.endswith("masked_spec_embed")}
    for key in unused:
        nn.init.zeros_(twin.get_parameter(key))
    if (missing := sorted({*report["missing_keys"]} - unused)) or report["unexpected_keys"] or misshapen:
        raise mismatch(missing, sorted(report["unexpected_keys"]), misshapen)
    return twin
