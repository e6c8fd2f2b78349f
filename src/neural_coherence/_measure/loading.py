"""Put a checkpoint's tensors into the model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

# Torch's own loaders only copy; that of the norms also fills in for files from before 2018.
PLAIN_LOADERS = (nn.Module._load_from_state_dict, nn.BatchNorm1d._load_from_state_dict)


def load_weights(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """The keys have been matched strictly already; an adapter's are a subset on purpose.

    `load_state_dict` goes through every key for every submodule, and waits for a GPU after each tensor.
    It is called only where the model has added to it.
    """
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
