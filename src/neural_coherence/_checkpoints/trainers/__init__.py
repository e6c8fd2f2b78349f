"""What differs by trainer. To add one, subclass `Trainer` and list it here."""

from neural_coherence._checkpoints.discovery import Series
from neural_coherence._checkpoints.trainers.base import Trainer
from neural_coherence._checkpoints.trainers.hub import Hub, is_series
from neural_coherence._checkpoints.trainers.hugging_face import HuggingFace
from neural_coherence._checkpoints.trainers.image_scripts import ConvNeXt, Timm, Torchvision
from neural_coherence._checkpoints.trainers.lightning import Lightning

__all__ = ["Hub", "Trainer", "is_series", "trainer_of"]

_TRAINERS = (HuggingFace, Lightning, Timm, ConvNeXt, Torchvision, Trainer)


def trainer_of(series: Series) -> Trainer:
    return next(trainer for trainer in (kind(series) for kind in _TRAINERS) if trainer.wrote_this())
