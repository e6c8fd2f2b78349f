"""How a checkpoint's tensors become a model's, and back."""

from pathlib import Path

from torch import nn

from ..saved import FOLDER_WEIGHTS
from .adapter import Adapter
from .pretrained import Pretrained, is_transformers_model
from .state_dict import StateDict

__all__ = ["StateDict", "format_of"]


def format_of(path: Path, model: nn.Module) -> type[StateDict]:
    folder = path.parent if path.name in FOLDER_WEIGHTS else path  # a list may name the file inside
    if (folder / "adapter_config.json").exists() or any(folder.glob("adapter_model.*")):
        return Adapter
    return Pretrained if (folder / "config.json").exists() and is_transformers_model(model) else StateDict
