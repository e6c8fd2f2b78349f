"""The sweep that a good engineer would write: torch.load, plain O(nD) hooks, float32."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from ..checkpoints.networks import call
from .cases import ExampleSets


@torch.no_grad()
def sweep(model: nn.Module, paths: Sequence[Path], batches: Sequence[ExampleSets]) -> list[torch.Tensor]:
    moments, results = [], []

    def hook(module: nn.Module, inputs: object, output: torch.Tensor) -> None:
        h = output.flatten(1)
        squares = h.pow(2).sum(1)
        m4 = (h.sum(1) ** 2 - squares).mean() / h.shape[1]
        moments.append(torch.stack([h.mean(), h.mean(0).pow(2).mean(), squares.mean() / h.shape[1], m4]))

    leaves = [module for module in model.eval().modules() if not list(module.children())]
    handles = [
        one.register_forward_hook(hook) for one in leaves if not isinstance(one, nn.Identity | nn.Dropout)
    ]
    for path in paths:
        model.load_state_dict(torch.load(path)["model"])
        for batch in batches:
            call(model, batch)
            results.append(torch.stack(moments))
            moments.clear()
    for handle in handles:
        handle.remove()
    return results
