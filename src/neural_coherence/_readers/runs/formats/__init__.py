"""How a checkpoint's tensors become a model's, and back."""

from pathlib import Path

from torch import nn

from .adapter import Adapter
from .pretrained import Pretrained, is_transformers_model
from .state_dict import Renamings, StateDict

__all__ = ["Renamings", "StateDict", "format_of"]


def format_of(path: Path, model: nn.Module) -> type[StateDict]:
    if any(path.glob("adapter_model.*")):
        return Adapter
    return Pretrained if (path / "config.json").exists() and is_transformers_model(model) else StateDict
