"""One run's folder in the cache. Each step is done once and kept, so the benchmark resumes."""

from functools import cached_property
from pathlib import Path

import neural_coherence as nc

from ..data import Catalog
from ..resuming import Resumable
from .images import Images
from .plan import IMAGE_TASKS, Run
from .texts import LanguageModel, Tagger


class Workspace(Resumable):
    def __init__(self, run: Run, catalog: Catalog, cache: Path) -> None:
        self.run, self.folder = run, cache / run.name
        self.folder.mkdir(parents=True, exist_ok=True)
        kind = Images if run.task in IMAGE_TASKS else Tagger if run.task == "tagging" else LanguageModel
        self.problem = kind(run, catalog, self.folder)

    @cached_property
    def truth(self) -> dict[str, list[float]]:
        """Each checkpoint's score on the "source", and on each target under its name."""
        return self.kept("truth", self.problem.train)

    @cached_property
    def trajectories(self) -> nc.Trajectories:
        """Each target's pool, recorded example by example, so that any draw is a `subset` of it."""
        store = self.folder / "pools.ncoh"
        self.kept("pools", lambda: self.problem.measure(self.truth["source"], store))
        return nc.load(store)
