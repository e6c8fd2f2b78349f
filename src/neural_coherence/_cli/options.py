"""The options that say how to read and measure a run, shared by the commands."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from neural_coherence._errors import CoherenceError
from neural_coherence._results.trajectories import TARGET
from neural_coherence._settings import Precision, ProbeSettings, RunSettings
from neural_coherence._urls import as_path

if TYPE_CHECKING:  # they import torch
    from neural_coherence._checkpoints import SavedRun
    from neural_coherence._sweep.measure import Sweep

Absent = Parameter(parse=False)
if TYPE_CHECKING:
    Place = Path
else:  # a path or a URL. Declared as a Path, cyclopts would refuse the URL wherever pydantic is imported.
    Place = Annotated[Any, Parameter(converter=lambda _, tokens: as_path(tokens[0].value), n_tokens=1)]
AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]


@Parameter(name="*", group="Measuring")
@dataclass(frozen=True, kw_only=True)
class Measuring(ProbeSettings, RunSettings):
    source: tuple[str, ...] = ()
    """Held-out examples of the training data: a folder, files or a glob."""
    target: tuple[str, ...] = ()
    """Examples of the data that the model will meet. For several targets, write NAME=PATH for each."""
    model: Annotated[tuple[str, ...], Parameter(consume_multiple=False)] = ()
    """timm:NAME, torchvision:NAME or FILE.py:factory, if the run's files do not name the architecture.
    For one of several runs, write RUN=MODEL."""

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
            name, path = name_and_place(given)
            targets.setdefault(name or TARGET, []).append(as_path(path))
        return {name: _one_or_all(paths) for name, paths in targets.items()}

    def models(self) -> dict[str, str]:
        """By the run's name, or "" for all the others."""
        found: dict[str, str] = {}
        for given in self.model:
            named = re.fullmatch(r"([^:]+?)=([^=]+:.+)", given)
            is_file = Path(given.rpartition(":")[0]).is_file()
            name, model = named.groups() if named and not is_file else ("", given)
            if found.setdefault(name, model) != model:
                raise CoherenceError(
                    "--model is given twice. To give runs their own, write --model RUN=MODEL."
                )
        return found

    def model_of(self, name: str = "") -> str | None:
        return self.models().get(name, self.models().get(""))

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

        saved = open_run(fetched_if_published(location) if may_be_one_model else location, self)
        return self.sweeps({"": saved})[""]

    def sweeps(self, opened: "Mapping[str, SavedRun]") -> "dict[str, Sweep]":
        from neural_coherence._sweep.measure import Sweep
        from neural_coherence._sweep.several import by_name

        models, source = by_name("--model", self.models(), opened), _one_or_all([*map(as_path, self.source)])
        return {
            name: Sweep(one, models[name], source, self.targets(), self, self) for name, one in opened.items()
        }


def name_and_place(given: str) -> tuple[str, str]:
    """Of NAME=PATH. A path that has such a sign in it, as lr=0.1 does, has no name."""
    named = None if Path(given).exists() else re.fullmatch(r"([\w.-]+)=(.+)", given)
    return (named[1], named[2]) if named else ("", given)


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
