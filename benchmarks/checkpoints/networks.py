"""The benchmark's networks: small ones to train from scratch, and pretrained ones to fine-tune."""

import timm
import torch
from timm.models import ConvNeXt, VisionTransformer
from timm.models.resnet import BasicBlock, downsample_conv
from torch import nn

from .plan import Run


def build(run: Run, classes: int) -> nn.Module:
    torch.manual_seed(run.seed)
    if run.is_text:
        return TextClassifier(run.network, classes)
    if run.network in SMALL:
        model = SMALL[run.network](classes)
    else:
        sized = {"img_size": run.size} if run.network.startswith("vit") else {}
        model = timm.create_model(run.network, run.family == "fine-tune", num_classes=classes, **sized)
    return model.to(memory_format=torch.channels_last)


def call(model: nn.Module, inputs: torch.Tensor | dict[str, torch.Tensor]) -> torch.Tensor:
    return model(**inputs) if isinstance(inputs, dict) else model(inputs)


class TextClassifier(nn.Module):
    """A linear head on the mean token of a pretrained encoder."""

    def __init__(self, name: str, classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder = AutoModel.from_pretrained(name, add_pooling_layer=False)
        self.encoder.get_input_embeddings().requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        weights = attention_mask / attention_mask.sum(1, keepdim=True)
        return self.head((tokens * weights[..., None]).sum(1))


def _resnet(classes: int) -> nn.Module:
    def halving(width: int) -> nn.Module:
        return BasicBlock(width, 2 * width, 2, downsample_conv(width, 2 * width, 1, 2))

    stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
    blocks = (BasicBlock(16, 16), halving(16), halving(32))
    return nn.Sequential(stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def _convnext(classes: int) -> nn.Module:
    shape = {"depths": (1, 2, 1, 1), "dims": (24, 48, 64, 96), "kernel_sizes": 3}
    return ConvNeXt(num_classes=classes, ls_init_value=0.1, **shape)


def _vit(classes: int) -> nn.Module:
    return VisionTransformer(32, 8, num_classes=classes, embed_dim=64, depth=4, num_heads=4, mlp_ratio=2)


SMALL = {"resnet": _resnet, "convnext": _convnext, "vit": _vit}
