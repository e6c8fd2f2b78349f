"""One study's trainings. Each is done once and its weights kept, so the benchmark resumes."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import nn

from ..data import Catalog
from . import classifiers
from .learners import build
from .plan import STEPS, TRIAL, Study
from .tasks import POOL, SIZE, Classes, FewShot, load
from .training import accuracy, meta_train

Mixture = Mapping[str, float]
CLASSIFIERS = {  # the model, its data and its noise
    "words": (classifiers.words, classifiers.load_text, classifiers.random_letters),
    "sounds": (classifiers.sounds, classifiers.load_speaker, classifiers.white_noise),
}


class Workspace:
    def __init__(self, study: Study, catalog: Catalog, root: Path) -> None:
        self.study, self.catalog = study, catalog
        self.steps = STEPS[study.learner]
        self.trial_steps = round(TRIAL * self.steps)
        self.folder = root / f"{study.learner}-{study.seed}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = cache(self._data)

    def trial(self, mixture: Mixture) -> nn.Module:
        """The model after the first tenth of its training."""
        return self.model(mixture, self.trial_steps)

    def noise(self) -> Classes:
        pixels = torch.rand(POOL, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))
        return Classes(pixels, torch.zeros(POOL))

    def untrained(self) -> nn.Module:
        return build(self.study.learner, self.study.seed)

    def model(self, mixture: Mixture, steps: int) -> nn.Module:
        """The model after `steps` steps. More than the usual number lengthen the schedule."""
        model, path = self.untrained(), self._path(mixture, steps, "safetensors")
        if path.exists():
            model.load_state_dict(load_file(path))
            return model.eval()

        def keep(step: int) -> None:
            if step == steps or (step, steps) == (self.trial_steps, self.steps):
                _write(self._path(mixture, step, "safetensors"), save(model.state_dict()))

        parts = [(self.data(name).train, weight) for name, weight in sorted(mixture.items())]
        schedule = max(steps, self.steps)
        seed, every = self.study.seed, self.trial_steps
        return meta_train(model, parts, schedule, seed=seed, stop=steps, every=every, callback=keep)

    def truth(self, mixture: Mixture, target: str, steps: int | None = None, tasks: int = 200) -> float:
        """The fully trained model's accuracy on the held-out classes of `target`, in per cent."""
        path = self._path(mixture, steps or self.steps, f"on-{target}-{tasks}.json")
        if not path.exists():
            score = self._score(self.model(mixture, steps or self.steps), self.data(target).held_out, tasks)
            _write(path, json.dumps(100 * score).encode())
        return json.loads(path.read_text())

    def _load(self, name: str) -> FewShot:
        return load(self.catalog, name)

    def _score(self, model: nn.Module, held_out: Classes, tasks: int) -> float:
        return accuracy(model, held_out, tasks)

    def _data(self, name: str) -> FewShot:
        whole, generator = (
            self._load(name),
            np.random.default_rng([self.study.seed, zlib.crc32(name.encode())]),
        )
        return replace(whole, train=whole.train.cut(generator)) if self.study.cut else whole

    def _path(self, mixture: Mixture, steps: int, suffix: str) -> Path:
        name = "+".join(f"{name}={weight:g}" for name, weight in sorted(mixture.items()))
        return self.folder / f"{name}.step-{steps}.{suffix}"


class Classifying(Workspace):
    """Of text or sound. A model is tested on the target as it is, and is trained on one dataset only."""

    def noise(self) -> Classes:
        return CLASSIFIERS[self.study.learner][2](POOL // 2)

    def untrained(self) -> nn.Module:
        torch.manual_seed(self.study.seed)
        return CLASSIFIERS[self.study.learner][0]()

    def model(self, mixture: Mixture, steps: int) -> nn.Module:
        model, path, (name,) = self.untrained(), self._path(mixture, steps, "safetensors"), mixture
        if not path.exists():
            classifiers.fit(model, self.data(name).train, self.steps, steps, self.study.seed)
            _write(path, save(model.state_dict()))
        model.load_state_dict(load_file(path))
        return model.eval()

    def _load(self, name: str) -> FewShot:
        return CLASSIFIERS[self.study.learner][1](self.catalog, name)

    def _score(self, model: nn.Module, held_out: Classes, tasks: int) -> float:
        return classifiers.balanced_accuracy(model, held_out)


def workspace_of(study: Study, catalog: Catalog, root: Path) -> Workspace:
    return (Classifying if study.learner in CLASSIFIERS else Workspace)(study, catalog, root)


def _write(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)
