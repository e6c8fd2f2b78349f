"""A model on the device that it is measured on, and the user's own put back as it was."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._surroundings import kept_modes


@contextmanager
def borrowed(model: nn.Module, device: str | torch.device | None, is_users: bool) -> Iterator[nn.Module]:
    """The model on `device`. The user's gets its weights, flags and device back, whatever happens."""
    with ExitStack() as restore:
        if is_users:
            _check_has_weights(model)
            restore.enter_context(kept_modes(model))
            backup = copy.copy(model.state_dict())  # a copy keeps the modules' version numbers
            backup.update({k: v.to("cpu", copy=True) for k, v in backup.items() if isinstance(v, Tensor)})
            restore.callback(model.load_state_dict, backup)
        elif device is None and torch.cuda.is_available():
            device = "cuda"
        if device is not None:
            if is_users and (parameter := next(model.parameters(), None)) is not None:
                restore.callback(model.to, parameter.device)
            try:
                model.to(device)
            except (RuntimeError, AssertionError) as error:
                raise CoherenceError(f"Cannot use device {str(device)!r}: {error}") from error
        yield model


def _check_has_weights(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise CoherenceError(
                f"The model's {name} is lazy and has no shape yet. Call the model once first."
            )
        if parameter.is_meta:
            raise CoherenceError(f"The model's {name} is on the meta device. Build the model on a real one.")
