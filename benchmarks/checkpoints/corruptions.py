"""Seeded image corruptions of moderate strength. Images are [n, 3, size, size] in 0..1."""

import torch
from torch.nn.functional import interpolate
from torchvision.transforms.v2 import functional as transforms


def _noise(images: torch.Tensor) -> torch.Tensor:
    return images + 0.12 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))


def _blur(images: torch.Tensor) -> torch.Tensor:
    return transforms.gaussian_blur(images, [9, 9], [images.shape[-1] / 26] * 2)


def _contrast(images: torch.Tensor) -> torch.Tensor:
    return transforms.adjust_contrast(images, 0.4)


def _pixelate(images: torch.Tensor) -> torch.Tensor:
    return interpolate(interpolate(images, size=12, mode="area"), size=images.shape[-2:])


def _tint(images: torch.Tensor) -> torch.Tensor:
    return images * torch.tensor([1.0, 0.7, 0.45]).view(3, 1, 1) + 0.1


def _tilt(images: torch.Tensor) -> torch.Tensor:
    return transforms.rotate(images, 25, transforms.InterpolationMode.BILINEAR)


CORRUPTIONS = {
    "noise": _noise,
    "blur": _blur,
    "contrast": _contrast,
    "pixelate": _pixelate,
    "tint": _tint,
    "tilt": _tilt,
}
