"""One run's folder in the cache. Each step is done once and kept, so the benchmark resumes."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn

import neural_coherence as nc

from ..data import Catalog
from . import networks
from .plan import Run
from .splits import Part, Splits
from .training import train
from .truth import Exam, validate


class Workspace:
    def __init__(self, run: Run, catalog: Catalog, cache: Path) -> None:
        self.run = run
        self.splits = Splits(catalog, run)
        self.folder = cache / run.name
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def model(self) -> nn.Module:
        return networks.build(self.run, classes=int(self.splits.validation.labels.max()) + 1)

    @cached_property
    def checkpoints(self) -> list[Path]:
        def train_and_list() -> list[str]:
            train(self.run, self.model, self.splits.train(), self.folder)
            return sorted(path.name for path in self.folder.glob("step-*.safetensors"))

        return [self.folder / name for name in self.kept("checkpoints", train_and_list)]

    @cached_property
    def truth(self) -> dict[str, list[float]]:
        """Per checkpoint: source "accuracy" and "loss", and each target's accuracy under its name."""

        def examine() -> dict[str, list[float]]:
            exams = {target.name: Exam(self.splits, target) for target in self.run.targets}
            rows = []
            for path in self.checkpoints:
                self.model.load_state_dict(load_file(path))
                scores = {name: exam.accuracy(self.model) for name, exam in exams.items()}
                rows.append(validate(self.model, self.splits.validation) | scores)
            return {key: [row[key] for row in rows] for key in rows[0]}

        return self.kept("truth", examine)

    @cached_property
    def trajectories(self) -> nc.Trajectories:
        """Each target's pool, recorded example by example, so that any draw is a `subset` of it."""
        size = self.run.sizes.pool
        pools = {target.name: self.splits.pool(target)[:size] for target in self.run.targets}
        return self.measured("pools", pools, groups=size)

    def measured(self, name: str, targets: dict[str, Part], groups: int) -> nc.Trajectories:
        store = self.folder / f"{name}.ncoh"

        def sweep() -> int:
            run = nc.measure(
                self.model,
                self.checkpoints,
                source=(self.splits.validation.inputs, self.splits.validation.labels),
                targets={name: (part.inputs, part.labels) for name, part in targets.items()},
                source_score=self.truth["accuracy"],
                groups=groups,
                store=store,
            )
            return len(run)

        self.kept(name, sweep)
        return nc.load(store)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(compute()))
            partial.replace(path)
        return json.loads(path.read_text())
