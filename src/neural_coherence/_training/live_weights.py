"""The weights of a model in training, out to a checkpoint and back in, also when FSDP2 shards them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from neural_coherence._checkpoints import open_run
from neural_coherence._checkpoints.formats.adapter import as_peft_saves
from neural_coherence._checkpoints.formats.keys import tensors_of
from neural_coherence._training.ranks import Ranks

HEADER_BYTES, ENTRY_BYTES = 1 << 13, 128  # upper bounds, for the file and for each tensor in it


class LiveWeights:
    """One safetensors file a checkpoint; a PEFT folder if training can change the adapter only."""

    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        self._model: Any = model
        self._ranks = ranks
        has_adapter = hasattr(model, "active_peft_config")
        self._with_embeddings = has_adapter and _may_be_resized(model)
        self.is_adapter = has_adapter and _holds_all_that_trains(self._adapter(), model)
        self.size = HEADER_BYTES + sum(
            tensor.numel() * tensor.element_size() + len(name) + ENTRY_BYTES
            for name, tensor in self._tensors().items()
        )

    @torch.inference_mode(False)
    @torch.no_grad()
    def gather(self) -> dict[str, Tensor]:
        """Called on every rank. The leader gets the whole tensors."""
        state = {}
        for name, tensor in self._tensors().items():
            whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
            if self._ranks.leads:  # a shard's copy leaves the device at once, or they would add up there
                state[name] = tensor.detach() if whole is tensor else whole.cpu()
        return state

    def write(self, state: Mapping[str, Tensor], path: Path) -> None:
        if self.is_adapter:
            self._model.active_peft_config.save_pretrained(str(path))
            path /= "adapter_model.safetensors"
        # Copies, since the format takes neither strided tensors nor views of one another.
        copies = {k: v.to("cpu", copy=True, memory_format=torch.contiguous_format) for k, v in state.items()}
        save_file(copies, path, {"format": "pt"})

    def load(self, path: str) -> None:
        """Called on every rank. Only the leader needs to see the file."""
        own, saved = tensors_of(self._model), {}

        def read() -> list[str]:
            run = open_run([path], read_log=False)
            saved.update(run.read(run.checkpoints[0], self._model))
            return list(saved)

        state = {
            key: _sharded_like(own[key], self._ranks.share(saved.get(key))) for key in self._ranks.lead(read)
        }
        # Reading has matched the keys strictly; an adapter's are a subset on purpose.
        self._model.load_state_dict(state, strict=False)

    def _tensors(self) -> dict[str, Tensor]:
        if self.is_adapter:
            return self._adapter()
        untied = {id(tensor): (name, tensor) for name, tensor in reversed(tensors_of(self._model).items())}
        return dict(untied.values())

    def _adapter(self) -> dict[str, Tensor]:
        return as_peft_saves(self._model, tensors_of(self._model), self._with_embeddings)


def _may_be_resized(model: Any) -> bool:
    """Whether the base may lack the model's embeddings. PEFT's own test asks the hub, and says no offline."""
    config: Any = getattr(model, "config", None)
    adapter = model.active_peft_config
    if not hasattr(config, "get_text_config") or not (size := _vocabulary(config)):
        return False
    if not (name := adapter.base_model_name_or_path):
        return True
    try:
        base = type(config).from_pretrained(name, revision=adapter.revision, local_files_only=True)
    except (OSError, ValueError):
        return True
    return size != _vocabulary(base)


def _vocabulary(config: Any) -> int | None:
    return getattr(config.get_text_config(), "vocab_size", None)


def _holds_all_that_trains(adapter: Mapping[str, Tensor], model: nn.Module) -> bool:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    running = [buffer for name, buffer in model.named_buffers() if name.endswith("running_mean")]
    return bool(adapter) and {*map(id, trained), *map(id, running)} <= set(map(id, adapter.values()))


def _sharded_like(own: Any, whole: Any) -> Any:
    if not hasattr(own, "device_mesh"):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)
