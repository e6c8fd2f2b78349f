"""One run's folder in the cache. Each step is done once and kept, so the benchmark resumes."""

from collections.abc import Callable
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

import neural_coherence as nc

from ..data import Catalog
from ..resuming import Resumable
from .families import FewShot, Supervised
from .plan import Run
from .splits import Part


@cache
def digest(*folders: str) -> str:
    """Of this benchmark and these folders of the library. Measurements outlive a change; picks must not."""
    files = sorted(file for folder in folders for file in (Path(nc.__file__).parent / folder).rglob("*.py"))
    files += sorted(Path(__file__).parent.glob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


class Workspace(Resumable):
    def __init__(self, run: Run, catalog: Catalog, cache: Path) -> None:
        self.run = run
        self.family = (FewShot if run.family == "few-shot" else Supervised)(run, catalog)
        self.folder = cache / run.name
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def checkpoints(self) -> list[Path]:
        def train_and_list() -> list[str]:
            self.family.train(self.folder)
            return sorted(path.name for path in self.folder.glob("step-*.safetensors"))

        return [self.folder / name for name in self.kept("checkpoints", train_and_list)]

    @cached_property
    def truth(self) -> dict[str, list[float]]:
        """Per checkpoint: source "accuracy" and "loss", and each target's accuracy under its name."""

        def examine() -> dict[str, list[float]]:
            exams = {target.name: self.family.exam(target) for target in self.run.targets}
            rows = []
            for path in self.checkpoints:
                self.load(path)
                rows.append(self.family.validate() | {name: exam() for name, exam in exams.items()})
            return {key: [row[key] for row in rows] for key in rows[0]}

        return self.kept("truth", examine)

    @cached_property
    def trajectories(self) -> nc.Trajectories:
        return self.pools("float32")

    def pools(self, precision: str) -> nc.Trajectories:
        """Each target's pool, recorded example by example, so that any draw is a `subset` of it."""
        size, name = self.run.sizes.pool, "pools" if precision == "float32" else f"pools-{precision}"
        return self.measured(
            name,
            lambda: {one.name: self.family.pool(one)[:size] for one in self.run.targets},
            size,
            precision,
        )

    def picked(self, name: str, compute: Callable[[], Any]) -> Any:
        """As `kept`, until the rules change."""
        return self.kept(f"{name}-{digest('_rules', '_tasks', '_shift')}", compute)

    def load(self, path: Path) -> None:
        self.family.model.load_state_dict(load_file(path))

    def measured(
        self, name: str, targets: Callable[[], dict[str, Part]], groups: int, precision: str = "float32"
    ) -> nc.Trajectories:
        store = self.folder / f"{name}.ncoh"

        def sweep() -> int:
            run = nc.measure(
                self.family.model,
                self.checkpoints,
                source=self.family.source(),
                targets={name: (part.inputs, part.labels) for name, part in targets().items()},
                source_score=self.truth["accuracy"],
                groups=groups,
                store=store,
                precision=precision,
                diagnose=False,  # of the whole pool, it would say nothing of a draw
            )
            return len(run)

        self.kept(name, sweep)
        return nc.load(store)
