"""A model's weights: loading them, and knowing them by their content."""

from collections.abc import Mapping

import torch
import xxhash
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError


def weights_digest(state: Mapping[str, object]) -> str:
    running = xxhash.xxh3_128()
    for key, value in sorted(state.items()):
        if isinstance(value, Tensor):
            running.update(f"{key} {value.dtype} {list(value.shape)}".encode())
            flat = value.detach().cpu().to_dense().contiguous().view(-1)
            running.update(flat.view(torch.uint8).numpy().data if len(flat) else b"")
    return running.hexdigest()


def check_finite(state: Mapping[str, object]) -> None:
    """NaN only: a mask in a buffer may well hold infinities."""
    floats = {k: v for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point() and v.numel()}
    # The norm is one fast call; only when it is NaN need the values themselves be looked at.
    if nn.utils.get_total_norm(floats.values()).isnan():
        for key, value in floats.items():
            if value.isnan().any():
                raise CheckpointError(f"NaN in its weights ({key})")


def load_weights(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Raises `CheckpointError` for weights with NaN."""
    check_finite(state)
    # The keys have been matched strictly already; an adapter's are a subset on purpose.
    model.load_state_dict(state, strict=False)
