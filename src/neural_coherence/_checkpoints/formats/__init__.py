"""How a checkpoint's tensors become a model's, and back."""

from pathlib import Path

from torch import nn

from neural_coherence._checkpoints.folders import FOLDER_WEIGHTS, STATE
from neural_coherence._checkpoints.formats.adapter import Adapter
from neural_coherence._checkpoints.formats.pretrained import Pretrained, is_transformers_model
from neural_coherence._checkpoints.formats.state_dict import Renamings, StateDict

__all__ = ["Renamings", "StateDict", "format_of"]


def format_of(path: Path, model: nn.Module) -> type[StateDict]:
    # With FSDP, the Hugging Face Trainer saves the same tensors in shards, and no config.
    by_trainer = (path / STATE).exists() and not any((path / name).exists() for name in FOLDER_WEIGHTS)
    if any(path.glob("adapter_model.*")) or (by_trainer and hasattr(model, "peft_config")):
        return Adapter
    is_pretrained = by_trainer or (path / "config.json").exists()
    return Pretrained if is_pretrained and is_transformers_model(model) else StateDict
