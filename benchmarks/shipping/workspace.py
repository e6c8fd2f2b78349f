"""One run's folder in the cache. Each step is done once and kept, so the benchmark resumes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from ..checkpoints import training
from ..checkpoints.plan import Run
from ..data import Catalog
from ..resuming import Resumable
from . import networks, scoring
from .splits import Splits


class Workspace(Resumable):
    def __init__(self, run: Run, catalog: Catalog, cache: Path) -> None:
        self.run, self.splits = run, Splits(catalog, run)
        self.folder = cache / run.name.replace(":", "-")
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def network(self) -> nn.Module:
        return networks.build(self.run, self.splits.classes)

    @cached_property
    def checkpoints(self) -> list[Path]:
        """None for a published model."""

        def train() -> list[str]:
            if self.run.family != "published":
                training.train(self.run, self.network, self.splits.train(), self.folder)
                self.network.eval()
            return sorted(path.name for path in self.folder.glob("step-*.safetensors"))

        return [self.folder / name for name in self.kept("checkpoints", train)]

    @cached_property
    def source_scores(self) -> list[float]:
        def validate() -> list[float]:
            models = (self.load([index]) for index in range(len(self.checkpoints)))
            return [scoring.accuracy(model, self.splits.validation, self.run.source) for model in models]

        return self.kept("source-scores", validate)

    @property
    def ranking(self) -> list[int]:
        """The checkpoints by source validation, best first; of equals, the earlier, as `ship` has it."""
        return np.argsort(np.negative(self.source_scores), kind="stable").tolist()

    def load(self, indices: Sequence[int]) -> nn.Module:
        """`network`, holding the mean of these checkpoints. With none, it stays as it is."""
        if states := [load_file(self.checkpoints[index]) for index in indices]:
            mean = {key: torch.stack([state[key] for state in states]).float().mean(0) for key in states[0]}
            self.network.load_state_dict(mean)
        return self.network
