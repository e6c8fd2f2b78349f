"""The practitioner's rival: the dataset nearest to the target under one pretrained network."""

from collections.abc import Sequence
from functools import cache

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .workspace import Workspace

NETWORK, SIZE = "resnet18.a1_in1k", 112
SOURCE_EXAMPLES = 64  # as many as the library reads


def nearest_by_features(
    workspace: Workspace, names: Sequence[str], target: str, draws: Sequence[list[int]]
) -> list[str]:
    """For each draw, the dataset whose mean feature has the largest cosine with the draw's."""
    sources = torch.stack([_features(workspace, name)["train"].mean(0) for name in names])
    drawn = _features(workspace, target)["pool"][torch.tensor(draws)].mean(1)
    return [names[index] for index in torch.cosine_similarity(drawn[:, None], sources, -1).argmax(1)]


def _features(workspace: Workspace, name: str) -> dict[str, Tensor]:
    path = workspace.folder.parent / f"{name}.{NETWORK}.safetensors"
    if not path.exists():
        data = workspace.data(name)
        save_file({"train": _embed(data.train.images[:SOURCE_EXAMPLES]), "pool": _embed(data.pool)}, path)
    return load_file(path)


@torch.no_grad()
def _embed(images: Tensor) -> Tensor:
    mean, std = (torch.tensor(_network().pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    inputs = (nn.functional.interpolate(images, SIZE, mode="bilinear") - mean) / std
    return nn.functional.normalize(_network()(inputs))


@cache
def _network() -> nn.Module:
    return timm.create_model(NETWORK, pretrained=True, num_classes=0).eval()
