"""Faster ways to run the same model. Each is taken only if the model is seen to give the same output."""

from dataclasses import replace

import torch
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Batch
from neural_coherence._models.calling import Caller
from neural_coherence._models.layout import first_tensor
from neural_coherence._settings import Precision

MANY_CONVOLUTIONS = 1_000_000  # weights in them; a ViT's one convolution has fewer, and nothing to gain
LARGE_MODEL = 20_000_000  # parameters; in a smaller one, the casts eat most of what bfloat16 saves


def with_channels_last(caller: Caller, batch: Batch) -> Caller:
    """Convolutions are faster on it, and keep it. Code that calls `view` on their output may break."""
    convolutions = (module for module in caller.model.modules() if isinstance(module, nn.Conv2d))
    faster = replace(caller, channels_last=True)
    gains = sum(one.weight.numel() for one in convolutions) >= MANY_CONVOLUTIONS
    return faster if gains and _agree(caller, faster, batch, tolerance=0.01) else caller


def with_precision(caller: Caller, batch: Batch, precision: Precision) -> Caller:
    """A model that is not in float32 was given its precision on purpose, and keeps it."""
    if precision == "float32" or caller.dtype != torch.float32:
        return caller
    faster = replace(caller, autocast=True)
    if precision == "bfloat16":
        return faster
    gains = caller.parameters >= LARGE_MODEL and has_fast_bfloat16(caller.device)
    return faster if gains and _agree(caller, faster, batch, tolerance=0.1) else caller


def has_fast_bfloat16(device: torch.device) -> bool:
    """Elsewhere torch emulates it, several times more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("amx_bf16") or features.get("avx512_bf16"))


def _agree(usual: Caller, faster: Caller, batch: Batch, tolerance: float) -> bool:
    try:
        expected, found = (first_tensor(one(one.place(batch), "source")) for one in (usual, faster))
    except CoherenceError:
        return False
    if expected is None or found is None or found.shape != expected.shape:
        return False
    return bool((found.float() - expected.float()).norm() <= tolerance * expected.float().norm())
