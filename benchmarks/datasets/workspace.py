"""One study's trainings. Each is done once and its weights kept, so the benchmark resumes."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save

from ..data import Catalog
from .learners import ConvNet, build
from .plan import STEPS, TRIAL, Study
from .tasks import FewShot, load
from .training import accuracy, meta_train

Mixture = Mapping[str, float]


class Workspace:
    def __init__(self, study: Study, catalog: Catalog, cache: Path) -> None:
        self.study, self._catalog = study, catalog
        self.steps = STEPS[study.learner]
        self.trial_steps = round(TRIAL * self.steps)
        self.folder = cache / f"{study.learner}-{study.seed}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def data(self, name: str) -> FewShot:
        return load(self._catalog, name)

    def trial(self, mixture: Mixture) -> ConvNet:
        """The model after the first tenth of its training."""
        return self.model(mixture, self.trial_steps)

    def model(self, mixture: Mixture, steps: int) -> ConvNet:
        """The model after `steps` steps. More than the usual number lengthen the schedule."""
        model, path = build(self.study.learner, self.study.seed), self._path(mixture, steps, "safetensors")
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
            score = accuracy(self.model(mixture, steps or self.steps), self.data(target).held_out, tasks)
            _write(path, json.dumps(100 * score).encode())
        return json.loads(path.read_text())

    def _path(self, mixture: Mixture, steps: int, suffix: str) -> Path:
        name = "+".join(f"{name}={weight:g}" for name, weight in sorted(mixture.items()))
        return self.folder / f"{name}.step-{steps}.{suffix}"


def _write(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)
