"""One file a trainer. To add one, subclass `Trainer` and list it here."""

from collections.abc import Sequence
from pathlib import Path

from ..saved import Saved
from .base import Trainer
from .convnext import ConvNeXt
from .hugging_face import HuggingFace
from .lightning import Lightning
from .timm import Timm
from .torchvision import Torchvision

__all__ = ["HuggingFace", "Trainer", "trainer_of"]

_TRAINERS = (HuggingFace, Lightning, Timm, ConvNeXt, Torchvision)


def trainer_of(saved: Sequence[Saved], folders: Sequence[Path]) -> Trainer:
    candidates = (kind(saved, folders) for kind in _TRAINERS)
    return next((trainer for trainer in candidates if trainer.wrote_this()), Trainer(saved, folders))
