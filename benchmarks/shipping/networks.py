"""The checkpoint benchmark's networks, and more: GroupNorm, RMSNorm, audio, and published models."""

from collections.abc import Callable
from functools import partial

import timm
import torch
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ..checkpoints import networks
from ..checkpoints.plan import Run
from .audio import BANDS

WIDTH = 64


def build(run: Run, classes: int) -> nn.Module:
    if run.family == "published":
        return timm.create_model(run.network, pretrained=True).to(memory_format=torch.channels_last).eval()
    if run.network not in SMALL:
        return networks.build(run, classes).eval()
    torch.manual_seed(run.seed)
    return SMALL[run.network](classes).to(memory_format=torch.channels_last).eval()


def kind(run: Run) -> str:
    """The row of the tables that the run's network belongs to."""
    if run.is_text:
        return "text transformer"
    kinds = {
        "audio": "audio",
        "resnet_group": "GroupNorm ResNet",
        "resnet": "BatchNorm ResNet",
        "convnext": "ConvNeXt",
        ("mobilenet", "efficientnet"): "mobile network",
        ("vit", "deit", "swin"): "vision transformer",
    }
    return next(name for prefix, name in kinds.items() if run.network.startswith(prefix))


class AudioTransformer(nn.Module):
    """RMSNorm, and no biases in the norms or in the attention's inputs."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = nn.Conv1d(BANDS, WIDTH, 7, 3)
        blocks = (Block(WIDTH, 4, mlp_ratio=2, norm_layer=nn.RMSNorm) for _ in range(3))
        self.blocks = nn.Sequential(*blocks, nn.RMSNorm(WIDTH))
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, spectrograms: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(spectrograms).mT).mean(1))


def _audio_convolutions(norm: Callable[[int], nn.Module], classes: int) -> nn.Module:
    layers = []
    for width, stride in ((BANDS, 1), (WIDTH, 2), (WIDTH, 2), (WIDTH, 1)):
        layers += [nn.Conv1d(width, WIDTH, 5, stride, 2, bias=False), norm(WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(WIDTH, classes))


def _resnet_group(classes: int) -> nn.Module:
    model = networks.SMALL["resnet"](classes)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm2d):
            model.set_submodule(name, nn.GroupNorm(4, module.num_features))
    return model


def _vit_rms(classes: int) -> nn.Module:
    shape = {"embed_dim": WIDTH, "depth": 4, "num_heads": 4, "mlp_ratio": 2}
    return VisionTransformer(32, 8, num_classes=classes, norm_layer=nn.RMSNorm, **shape)


SMALL = {
    "resnet_group": _resnet_group,
    "vit_rms": _vit_rms,
    "audio_batch": partial(_audio_convolutions, nn.BatchNorm1d),
    "audio_group": partial(_audio_convolutions, partial(nn.GroupNorm, 4)),
    "audio_rms": AudioTransformer,
}
