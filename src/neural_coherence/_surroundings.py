"""Leaving the generators and a model's train flags as they were found."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn


@contextmanager
def seeded() -> Iterator[None]:
    """Make random augmentation repeat, without disturbing a training run that shares the generators."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed every GPU as well
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


@contextmanager
def kept_modes(model: nn.Module) -> Iterator[Mapping[nn.Module, bool]]:
    """Restore each module's own train flag, and drop what the model has cached meanwhile."""
    flags = {module: module.training for module in model.modules()}
    try:
        yield flags
    finally:
        set_modes(model, flags)


def set_modes(model: nn.Module, flags: dict[nn.Module, bool]) -> None:
    # Only a module with its own `train` can act on it, such as by dropping a cache; the call is slow.
    if any(type(module).train is not nn.Module.train for module in flags):
        model.train()
        if not flags[model]:
            model.eval()
    for module, training in flags.items():
        if module.training != training:
            module.training = training
