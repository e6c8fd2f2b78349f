"""The options that say how to read and measure a run, shared by the commands."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from neural_coherence._errors import CoherenceError
from neural_coherence._results.store import Cache, Store, UnusableFileError
from neural_coherence._results.trajectories import TARGET, Trajectories
from neural_coherence._rules.rule import Head
from neural_coherence._settings import Precision, ProbeSettings, RunSettings
from neural_coherence._urls import as_path

if TYPE_CHECKING:  # it imports torch
    from neural_coherence._sweep.measure import Sweep

T = TypeVar("T")
Absent = Parameter(parse=False)
Place = Annotated[Path, Parameter(converter=lambda _, tokens: as_path(tokens[0].value))]  # or a URL
AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]


@Parameter(name="*", group="Measuring")
@dataclass(frozen=True, kw_only=True)
class Measuring(ProbeSettings, RunSettings):
    source: tuple[str, ...] = ()
    """Held-out examples of the training data: a folder, files or a glob."""
    target: tuple[str, ...] = ()
    """Examples of the data that the model will meet. For several targets, write NAME=PATH for each."""
    model: str | None = None
    """timm:NAME, torchvision:NAME or FILE.py:factory, if the run's files do not name the architecture."""

    # What a command line spells in another way than Python, or not at all:
    scores: Place | None = None
    higher_is_better: Annotated[bool | None, Parameter(negative="--lower-is-better")] = None
    check_setup: Annotated[bool, Parameter(negative="--no-check-setup")] = True
    diagnose: Annotated[bool, Parameter(negative="--no-diagnose")] = True
    precision: Precision = "auto"
    ray: bool = False
    preprocess: Annotated[None, Absent] = None
    forward: Annotated[None, Absent] = None
    groups: Annotated[int, Absent] = ProbeSettings.groups

    def targets(self) -> dict[str, Path | list[Path]]:
        targets: dict[str, list[Path]] = {}
        for given in self.target:
            named = None if Path(given).exists() else re.fullmatch(r"([\w.-]+)=(.+)", given)
            name, path = named.groups() if named else (TARGET, given)
            targets.setdefault(name, []).append(as_path(path))
        return {name: _one_or_all(paths) for name, paths in targets.items()}

    def check_examples(self, location: str) -> None:
        if (path := as_path(location)).suffix == ".ncoh":
            raise CoherenceError(f"{path} holds measurements, and no model. Pass the run's folder.")
        if not (self.source and self.target):
            raise CoherenceError(
                "Measuring a run needs --source (held-out training data) and --target (a few examples "
                "of the data that the model will meet)."
            )

    def sweep(self, location: str, may_be_one_model: bool = False) -> "Sweep":
        from neural_coherence._checkpoints import open_run
        from neural_coherence._checkpoints.hub_model import fetched_if_published
        from neural_coherence._sweep.measure import Sweep

        saved = open_run(fetched_if_published(location) if may_be_one_model else location, self)
        return Sweep(saved, self.model, _one_or_all([*map(as_path, self.source)]), self.targets(), self, self)

    def measure(
        self, location: str, store: Store, only_for: str | None = None, head: Head = "reuse"
    ) -> Trajectories:
        self.check_examples(location)
        with progress_bar("Measuring checkpoints") as progress:
            return retrying(store, partial(self.sweep(location).measure, store, only_for, head, progress))


def retrying(store: Store, work: Callable[[], T]) -> T:
    """Once more if the store turns out to be damaged, and is only a cache."""
    try:
        return work()
    except UnusableFileError:
        if not isinstance(store, Cache):
            raise
        store.discard()
        return work()


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """On standard error, where a model's own prints go too, so that standard output is the result alone."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _one_or_all(paths: list[Path]) -> Path | list[Path]:
    return paths[0] if len(paths) == 1 else paths
