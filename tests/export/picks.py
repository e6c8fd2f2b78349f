"""Checkpoints that lie close together, and a ranking of them without a sweep."""

from dataclasses import replace

import numpy as np
import torch

import neural_coherence as nc


@torch.no_grad()
def nudge(model, size=0.02):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(size * torch.randn_like(parameter))
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


def ranked(paths, ema=False):
    """The first is the best."""
    moments = np.ones((len(paths), 1, 4))
    steps = np.arange(len(paths))
    run = nc.Trajectories.from_moments(
        steps=steps, source=moments, target=moments, source_score=-steps, paths=paths
    )
    header = replace(run.header, origin=replace(run.header.origin, ema=ema))
    return nc.select_checkpoint(replace(run, header=header), "source-val")


def plain_mean(states):
    return {key: torch.stack([state[key] for state in states]).mean(0) for key in states[0]}
