"""The options that say how to read and measure a run, shared by the commands."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from neural_coherence._errors import CoherenceError
from neural_coherence._store import Cache, Store, UnusableFileError
from neural_coherence._trajectories import TARGET, Trajectories

Several = Parameter(consume_multiple=True)


@Parameter(name="*", group="Measuring")
@dataclass(frozen=True, kw_only=True)
class Measuring:
    source: Annotated[tuple[Path, ...], Several] = ()
    """Held-out examples of the training data: a folder, files or a glob."""
    target: Annotated[tuple[str, ...], Several] = ()
    """Examples of the data that the model will meet. For several targets, write NAME=PATH for each."""
    model: str | None = None
    """timm:NAME, torchvision:NAME or FILE.py:factory, if the run's files do not name the architecture."""
    metric: str | None = None
    """Which logged metric is the source score."""
    scores: Path | None = None
    """A CSV file of source scores, instead of the trainer's log."""
    higher_is_better: Annotated[bool | None, Parameter(negative="--lower-is-better")] = None
    """The source score's direction, if its name does not tell."""
    weights: Literal["auto", "raw", "ema"] = "auto"
    """Which weights to measure where a checkpoint holds both."""
    include: Annotated[tuple[str, ...], Several] = ()
    """Measure only the layers that match these patterns."""
    exclude: Annotated[tuple[str, ...], Several] = ()
    """Leave out the layers that match these patterns."""
    image_size: int | None = None
    """Resize images to this many pixels a side."""
    mean: Annotated[tuple[float, ...], Several] = ()
    """Normalise images with this mean, on a scale of 0 to 1."""
    std: Annotated[tuple[float, ...], Several] = ()
    """Normalise images with this standard deviation."""
    text_column: str | None = None
    """The column or key that holds the text."""
    max_source: int | None = None
    """How many source examples give the source's moments. By default all of up to 64, and 16 of more."""
    batch_size: int | None = None
    """Examples in a forward pass. It changes the result only by rounding."""
    device: str | None = None
    """Such as cpu or cuda:1. By default CUDA if present."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the forward pass. auto is bfloat16 for a large model on hardware that is built for it."""
    ray: bool = False
    """Work on the Ray cluster that RAY_ADDRESS or `ray start` names, or else on a new one on this machine."""
    trust_pickle: bool = False
    """Allow full unpickling, which can run code from the checkpoints."""
    check_setup: Annotated[bool, Parameter(negative="--no-check-setup")] = True
    """Refuse a model whose accuracy on labelled source examples shows a wrong set-up."""

    def sweep(self, run: str, store: Store, **narrowing: Any) -> Trajectories:
        if not (self.source and self.target):
            raise CoherenceError(
                "Measuring a run needs --source (held-out training data) and --target (a few examples "
                "of the data that the model will meet)."
            )
        from neural_coherence._measure.sweep import measure

        given = self.reading() | self.recording() | narrowing
        given.update(source_score=self.scores, device=self.device, precision=self.precision, store=store)
        given.update(check_setup=self.check_setup)
        with progress_bar("Measuring checkpoints") as progress:
            attempt = partial(measure, self.model, run, ray=self.ray, progress=progress, **given)
            try:
                return attempt()
            except UnusableFileError:
                if not isinstance(store, Cache):
                    raise
                store.discard()
                return attempt()

    def reading(self) -> dict[str, Any]:
        """What `measure` and `open_run` have in common."""
        return {
            name: getattr(self, name) for name in ("metric", "higher_is_better", "weights", "trust_pickle")
        }

    def recording(self) -> dict[str, Any]:
        """The arguments of `Meter`."""
        same = ("include", "exclude", "image_size", "text_column", "max_source", "batch_size")
        return {name: getattr(self, name) for name in same} | {
            "source": _one_or_all(list(self.source)),
            "targets": {name: _one_or_all(paths) for name, paths in self._targets().items()},
            "mean": self.mean or None,
            "std": self.std or None,
        }

    def _targets(self) -> dict[str, list[Path]]:
        targets: dict[str, list[Path]] = {}
        for given in self.target:
            named = None if Path(given).exists() else re.fullmatch(r"([\w.-]+)=(.+)", given)
            name, path = named.groups() if named else (TARGET, given)
            targets.setdefault(name, []).append(Path(path))
        return targets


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
