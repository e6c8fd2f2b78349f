"""ncoh select-data"""

import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import Absent, AsJson, Measuring
from neural_coherence._cli.report import Reporting
from neural_coherence._errors import CoherenceError
from neural_coherence._models.scripts import imported
from neural_coherence._rules.datasets import DATASET_RULES


@Parameter(name="*", group="Measuring")
@dataclass(frozen=True, kw_only=True)
class Comparing(Measuring):
    source: Annotated[tuple[Path, ...], Absent] = ()
    metric: Annotated[str | None, Absent] = None
    scores: Annotated[Path | None, Absent] = None
    higher_is_better: Annotated[bool | None, Absent] = None
    weights: Annotated[Literal["auto"], Absent] = "auto"
    precision: Annotated[Literal["auto"], Absent] = "auto"
    check_setup: Annotated[bool, Absent] = True
    diagnose: Annotated[bool, Absent] = True
    max_source: int = 64
    """How many examples of each candidate are measured."""


def select_data(
    *candidates: str,
    train: str | None = None,
    trained: tuple[str, ...] = (),
    method: Annotated[str, Parameter(help=f"The rule: {', '.join(DATASET_RULES)}.")] = "auto",
    store: Path | None = None,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Comparing = Comparing(),
) -> None:
    """Say which dataset to pre-train on.

    Args:
        candidates: NAME=PATH for the examples of each dataset.
        train: FILE.py:function, which takes a mixture's weights by name and returns a briefly trained model.
        trained: Instead of --train, NAME=CHECKPOINT for each candidate. Name a mixture as a:0.25+b:0.75.
        store: Keep each training's measurements in this folder, so that a search resumes.
    """
    if (train is None) == (not trained):
        raise CoherenceError("Pass either --train FILE.py:function or --trained NAME=CHECKPOINT ...")
    if not options.target:
        raise CoherenceError("Pass --target: a few examples of the data that the model will meet.")
    reporting.check()
    examples = _named(candidates, "a candidate")
    names = (
        "model",
        "device",
        "trust_pickle",
        "include",
        "exclude",
        "image_size",
        "mean",
        "std",
        "text_column",
    )
    given = {name: getattr(options, name) for name in (*names, "max_source", "batch_size")}
    given.update(targets=options.targets(), store=store)

    from neural_coherence._datasets.search import DatasetSearch

    with redirect_stdout(sys.stderr), ExitStack() as stack:  # a training's prints are not the result
        given |= _training(train, stack) if train else {"train": _named(trained, "--trained")}
        search = DatasetSearch(candidates=examples, ray=options.ray, **given)
        answer = Answer({name: search.select(method, target=name) for name in search.targets})
        checkpoint = None if train else next(iter(given["train"].values()))
        reporting.write(answer, options, checkpoints=checkpoint, preprocess=given.get("preprocess"))
    answer.print(as_json)


def _named(arguments: tuple[str, ...], role: str) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path) or name in paths:
            raise CoherenceError(f"Write {role} as NAME=PATH, each name once, not {argument!r}.")
        paths[name] = Path(path)
    return paths


def _training(spec: str, stack: ExitStack) -> dict[str, Any]:
    """The function, and what its file says about calling the model."""
    file, _, name = spec.rpartition(":")
    module = stack.enter_context(imported(Path(file).expanduser(), name))
    return {
        "train": getattr(module, name),
        "preprocess": getattr(module, "preprocess", None),
        "forward": getattr(module, "forward", None),
    }
