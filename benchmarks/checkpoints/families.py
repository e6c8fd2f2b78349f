"""What differs between supervised and few-shot runs: how they train, and how they are examined."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import nn

from .. import datasets as few_shot
from ..data import Catalog
from . import networks, training
from .plan import Run, Target
from .splits import Part, Splits
from .truth import Exam, validate

TASKS = 100  # behind each few-shot accuracy


class Supervised:
    def __init__(self, run: Run, catalog: Catalog) -> None:
        self.run, self.splits = run, Splits(catalog, run)

    @cached_property
    def model(self) -> nn.Module:
        return networks.build(self.run, classes=int(self.splits.validation.labels.max()) + 1)

    def train(self, folder: Path) -> None:
        training.train(self.run, self.model, self.splits.train(), folder)

    def validate(self) -> dict[str, float]:
        return validate(self.model, self.splits.validation)

    def exam(self, target: Target) -> Callable[[], float]:
        """Gives the model's accuracy on the target as it is then, in per cent."""
        return partial(Exam(self.splits, target).accuracy, self.model)

    def source(self) -> object:
        return self.splits.validation.inputs

    def pool(self, target: Target) -> Part:
        return self.splits.pool(target)


class FewShot:
    """The source score and the targets' truth are 5-way 1-shot accuracies on held-out classes."""

    def __init__(self, run: Run, catalog: Catalog) -> None:
        self.run, self._load = run, partial(few_shot.load, catalog)
        self.model = few_shot.build(run.network, run.seed)

    def train(self, folder: Path) -> None:
        run, save = self.run, partial(training.save, self.model, folder)
        data, every = self._load(run.source).train, run.steps // run.checkpoints
        few_shot.meta_train(self.model, data, run.steps, seed=run.seed, every=every, callback=save)

    def validate(self) -> dict[str, float]:
        return {"accuracy": self._accuracy(self.run.source)}

    def exam(self, target: Target) -> Callable[[], float]:
        return partial(self._accuracy, target.dataset)

    def source(self) -> object:
        return self._load(self.run.source).pool

    def pool(self, target: Target) -> Part:
        images = self._load(target.dataset).pool
        return Part(images, torch.zeros(len(images), dtype=torch.long))  # the pool's classes are not kept

    def _accuracy(self, dataset: str) -> float:
        return 100 * few_shot.accuracy(self.model, self._load(dataset).held_out, TASKS)
