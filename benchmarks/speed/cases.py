"""The models that are timed, their examples, and their checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timm
import torch
from torch import nn

from ..checkpoints import networks

ExampleSets = torch.Tensor | dict[str, torch.Tensor]

SOURCE, TARGET = 16, 5  # what a sweep takes of a validation split, and the usual target


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    examples: Callable[[int], ExampleSets]
    checkpoints: int
    rounds: int = 1  # of timing a whole sweep


def _bert() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    return BertForSequenceClassification(BertConfig())


def _images(size: int, count: int) -> torch.Tensor:
    return torch.randn(count, 3, size, size)


def _tokens(count: int) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(30_000, (count, 128)), "attention_mask": torch.ones(count, 128).long()}


CASES = {
    "ResNet-50": Case(partial(timm.create_model, "resnet50"), partial(_images, 224), 16, 2),
    "ConvNeXt-L": Case(partial(timm.create_model, "convnext_large"), partial(_images, 224), 6),
    "ViT-B": Case(partial(timm.create_model, "vit_base_patch16_224"), partial(_images, 224), 12),
    "BERT-base": Case(_bert, _tokens, 12),
    "small-ResNet": Case(partial(networks.SMALL["resnet"], 10), partial(_images, 32), 100, 5),
    "small-ViT": Case(partial(networks.SMALL["vit"], 10), partial(_images, 32), 100, 5),
}


def save_checkpoints(model: nn.Module, folder: Path, count: int, optimiser: bool = True) -> list[Path]:
    """With Adam's two tensors for each parameter, as trainers save them."""
    adam = [[parameter.data.clone() for parameter in model.parameters()] for _ in range(2 * optimiser)]
    for step in range(count):
        next(model.parameters()).data *= 1.001
        saved = {"model": model.state_dict(), "optimizer": {"state": adam}, "step": step}
        torch.save(saved, folder / f"step-{step:03}.pt")
    return sorted(folder.glob("*.pt"))
