"""Tiny datasets that differ in a known way, and a real training on their mixtures."""

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc

WIDTH, CLASSES = 12, 3
LEVELS = {"low": -2.0, "mid": 0.0, "high": 2.0}


def examples(level: float, count: int = 48, seed: int = 0) -> Tensor:
    return level + torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))


def labelled(inputs: Tensor) -> TensorDataset:
    return TensorDataset(inputs, inputs[:, :CLASSES].argmax(1))


CANDIDATES = {name: labelled(examples(level, seed=seed)) for seed, (name, level) in enumerate(LEVELS.items())}


def near(name: str, count: int = 5) -> Tensor:
    return examples(LEVELS[name], count, seed=99)


def network(hidden: int = 16, classes: int = CLASSES) -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.ReLU(), nn.Linear(hidden, classes))


def train(mixture: dict[str, float], model: nn.Module | None = None, rate: float = 0.05) -> nn.Module:
    model = model or network()
    for inputs, labels in DataLoader(nc.MixedDataset(CANDIDATES, mixture), batch_size=12):
        model.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= rate * weight.grad
    return model


class Counted:
    """`train`, with a list of its calls."""

    def __init__(self, interrupt_after: int | None = None) -> None:
        self.calls: list[dict[str, float]] = []
        self._interrupt_after = interrupt_after

    def __call__(self, mixture: dict[str, float]) -> nn.Module:
        if len(self.calls) == self._interrupt_after:
            raise KeyboardInterrupt
        self.calls.append(mixture)
        return train(mixture)
