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


# Torch's own loaders only copy; that of the norms also fills in for files from before 2018.
PLAIN_LOADERS = (nn.Module._load_from_state_dict, nn.BatchNorm1d._load_from_state_dict)


def load_weights(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """The keys have been matched strictly already; an adapter's are a subset on purpose.

    Raises `CheckpointError` for weights with NaN.

    `load_state_dict` goes through every key for every submodule, and waits for a GPU after each tensor.
    It is called only where the model has added to it.
    """
    check_finite(state)
    if type(model).load_state_dict is not nn.Module.load_state_dict or not all(
        map(_is_plain, model.modules())
    ):
        model.load_state_dict(state, strict=False)
        return
    own = model.state_dict(keep_vars=True)
    with torch.no_grad():
        for key, value in state.items():
            own[key].copy_(value, non_blocking=own[key].is_cuda)


def _is_plain(module: nn.Module) -> bool:
    has_hooks = (
        module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks or module._state_dict_hooks
    )
    kind = type(module)
    saves_plainly = (
        kind.state_dict is nn.Module.state_dict and kind._save_to_state_dict is nn.Module._save_to_state_dict
    )
    return not has_hooks and saves_plainly and kind._load_from_state_dict in PLAIN_LOADERS
