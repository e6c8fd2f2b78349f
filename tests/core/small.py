"""Small networks and runs, and Eq. 1 as the paper prints it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

import neural_coherence as nc
from neural_coherence._probe.measurement import Measurement
from neural_coherence._probe.probe import Probe

FACTORY = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
"""


def network(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def rows(count: int, *shape: int, seed: int = 0) -> Tensor:
    return torch.randn(count, *(shape or (4,)), generator=torch.Generator().manual_seed(seed))


def sentences(*lengths: int, seed: int = 0) -> list[dict[str, Tensor]]:
    generator = torch.Generator().manual_seed(seed)
    return [{"input_ids": torch.randint(3, 30, (length,), generator=generator)} for length in lengths]


def save_run(folder: Path, epochs: Iterable[int], build=network) -> Path:
    folder.mkdir(exist_ok=True)
    for epoch in epochs:
        torch.manual_seed(epoch)
        torch.save(build(epoch).state_dict(), folder / f"epoch-{epoch}.pt")
    return folder


def record(model: nn.Module, source: object, target: object = None, **options: object) -> nc.Trajectories:
    """The model as it is, as a run of one step."""
    recorder = nc.Recorder(model, source=source, target=target, **options)
    recorder.record(0)
    return recorder.trajectories


def equation_1(activations: Tensor) -> np.ndarray:
    """In float64, by way of the D x D matrix of second moments."""
    h = activations.detach().double().flatten(1).numpy()
    count, width = h.shape
    mean, second = h.mean(0), h.T @ h / count
    off_diagonal = second[~np.eye(width, dtype=bool)]
    return np.array([mean.sum(), (mean**2).sum(), np.trace(second), off_diagonal.sum()]) / width


def assert_moments(found: np.ndarray, expected: np.ndarray, tolerance: float = 1e-4) -> None:
    """m1 and m4 are sums that cancel, so their error is judged against the layer's energy."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape and np.isfinite(found).all()
    energy = expected[..., 2] + 1e-12
    scale = np.stack([np.sqrt(energy), energy, energy, energy + abs(expected[..., 3])], -1)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=tolerance)


def assert_same_run(found: nc.Trajectories, expected: nc.Trajectories) -> None:
    assert (list(found.steps), found.layers, found.paths) == (
        list(expected.steps),
        expected.layers,
        expected.paths,
    )
    for name in ("source", "target", "source_score"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))


@contextmanager
def counting() -> Iterator[list[str]]:
    """Gains an item for each checkpoint that is really measured."""
    measured = []

    def read(self, *arguments, original=Measurement.read):
        measured.append("read")
        return original(self, *arguments)

    with patch.object(Measurement, "read", read):
        yield measured


@contextmanager
def batch_sizes() -> Iterator[set[int]]:
    """Gains the batch sizes with which examples are really measured."""
    sizes = set()

    def run(self, *arguments, original=Probe._run):
        sizes.add(self.batch_size)
        return original(self, *arguments)

    with patch.object(Probe, "_run", run):
        yield sizes
