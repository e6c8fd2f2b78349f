"""Seeded corruptions of images, [n, 3, size, size] in 0..1, and of waveforms, [n, samples].

Those in `HELD_OUT` and `AUDIO` are for the test split alone: no rule was tuned on them.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, avg_pool2d, grid_sample, interpolate, pad
from torchvision.transforms.v2 import functional as transforms

from ..checkpoints.corruptions import CORRUPTIONS


def _uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def _pixelate(images: Tensor) -> Tensor:
    side = images.shape[-1]
    return interpolate(interpolate(images, size=4 + side // 4, mode="area"), size=side)


def _jpeg(images: Tensor) -> Tensor:
    return transforms.jpeg((255 * images).byte().contiguous(), 10) / 255


def _motion(images: Tensor) -> Tensor:
    reach = 2 + images.shape[-1] // 40
    return avg_pool2d(pad(images, [reach, reach, 0, 0], mode="replicate"), (1, 2 * reach + 1), 1)


def _impulse(images: Tensor) -> Tensor:
    draw = _uniform(*images.shape)
    return torch.where(draw < 0.06, (draw < 0.03).float(), images)


def _fog(images: Tensor) -> Tensor:
    density = 0.3 + 0.4 * interpolate(_uniform(len(images), 1, 4, 4), images.shape[-2:], mode="bicubic")
    return torch.lerp(images, torch.tensor(0.85), density)


def _elastic(images: Tensor) -> Tensor:
    side = images.shape[-1]
    field = interpolate(_uniform(len(images), 2, 16, 16) - 0.5, side, mode="bicubic").movedim(1, -1)
    line = torch.linspace(-1, 1, side)
    grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    return grid_sample(images, grid + 0.15 * field, padding_mode="border", align_corners=True)


def _hiss(waves: Tensor) -> Tensor:
    return waves + 0.5 * waves.std(1, keepdim=True) * (_uniform(*waves.shape) - 0.5)


DEVELOPMENT = CORRUPTIONS | {
    "pixelate": _pixelate,
    "bright": lambda images: images + 0.35,
    "saturate": lambda images: transforms.adjust_saturation(images, 4),
}
HELD_OUT = {
    "jpeg": _jpeg,
    "motion": _motion,
    "impulse": _impulse,
    "fog": _fog,
    "gamma": lambda images: images**2.5,
    "elastic": _elastic,
}
AUDIO = {
    "hiss": _hiss,
    "muffle": lambda waves: avg_pool1d(waves, 5, 1, 2),
    "echo": lambda waves: waves + 0.6 * pad(waves, [800, -800]),
}
ALL = DEVELOPMENT | HELD_OUT | AUDIO
