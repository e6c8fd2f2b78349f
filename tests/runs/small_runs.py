"""Small networks, and what the tests of several trainers share."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def network(seed: int = 0, outputs: int = 3) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, outputs))


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


def assert_same(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def assert_same_trajectories(measured, recorded) -> None:
    """What was measured from a run's folder is what a Recorder saw while it trained."""
    assert (list(measured.steps), measured.layers) == (list(recorded.steps), recorded.layers)
    assert not np.allclose(recorded.target[0], recorded.target[-1])
    for name in ("source", "target", "source_score"):
        np.testing.assert_allclose(getattr(measured, name), getattr(recorded, name), rtol=1e-6, atol=1e-9)


def save_networks(folder: Path, names: list[str], **facts: list[object]) -> list[Path]:
    """One file a name, each with other weights. A keyword is stored beside them, one value a file."""
    for position, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        stored = {key: values[position] for key, values in facts.items()}
        torch.save({"model": network(position).state_dict(), **stored}, folder / name)
    return [folder / name for name in names]


def halved(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Weights that no checkpoint holds."""
    return {key: tensor / 2 if tensor.is_floating_point() else tensor for key, tensor in state.items()}


def steps(run) -> list[int]:
    return [checkpoint.step for checkpoint in run.checkpoints]


def scores(run) -> list[float | None]:
    return [checkpoint.score for checkpoint in run.checkpoints]


def reasons(run) -> dict[str, str]:
    return {Path(skipped.path).name: skipped.reason for skipped in run.skipped}
