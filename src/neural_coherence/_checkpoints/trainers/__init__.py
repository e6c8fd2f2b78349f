"""One file a trainer. To add one, subclass `Trainer` and list it here."""

from collections.abc import Sequence
from pathlib import Path

from neural_coherence._checkpoints.saved import CheckpointFile
from neural_coherence._checkpoints.trainers.base import Trainer
from neural_coherence._checkpoints.trainers.convnext import ConvNeXt
from neural_coherence._checkpoints.trainers.hugging_face import HuggingFace
from neural_coherence._checkpoints.trainers.lightning import Lightning
from neural_coherence._checkpoints.trainers.timm import Timm
from neural_coherence._checkpoints.trainers.torchvision import Torchvision

__all__ = ["HuggingFace", "Trainer", "trainer_of"]

_TRAINERS = (HuggingFace, Lightning, Timm, ConvNeXt, Torchvision)


def trainer_of(saved: Sequence[CheckpointFile], folders: Sequence[Path]) -> Trainer:
    candidates = (kind(saved, folders) for kind in _TRAINERS)
    return next((trainer for trainer in candidates if trainer.wrote_this()), Trainer(saved, folders))
