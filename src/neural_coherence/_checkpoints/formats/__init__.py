"""How a checkpoint's tensors become a model's, and back."""

from pathlib import Path

from torch import nn

from neural_coherence._checkpoints.formats.adapter import Adapter
from neural_coherence._checkpoints.formats.pretrained import Pretrained, is_transformers_model
from neural_coherence._checkpoints.formats.state_dict import Renamings, StateDict

__all__ = ["Renamings", "StateDict", "format_of"]


def format_of(path: Path, model: nn.Module) -> type[StateDict]:
    if any(path.glob("adapter_model.*")):
        return Adapter
    return Pretrained if (path / "config.json").exists() and is_transformers_model(model) else StateDict
