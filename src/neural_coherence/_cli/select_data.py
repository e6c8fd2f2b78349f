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
from neural_coherence._rules.datasets import DATASET_RULES, ENCODER_RULES
from neural_coherence._urls import as_path

METHOD = f"The rule: {', '.join(ENCODER_RULES)}. With --train or --trained: {', '.join(DATASET_RULES)}."


@Parameter(name="*", group="Measuring")
@dataclass(frozen=True, kw_only=True)
class Comparing(Measuring):
    source: Annotated[tuple[str, ...], Absent] = ()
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
    encoder: str | None = None,
    train: str | None = None,
    trained: tuple[str, ...] = (),
    method: Annotated[str, Parameter(help=METHOD)] = "auto",
    store: str | None = None,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Comparing = Comparing(),
) -> None:
    """Say which dataset to pre-train on. By default nothing is trained.

    Args:
        candidates: NAME=PATH for the examples of each dataset.
        encoder: The pretrained network that compares them: a hub name, a folder or a checkpoint. By default
            a small hub model for images, text or audio.
        train: Instead of an encoder, FILE.py:function, which takes a mixture's weights by name and returns
            a briefly trained model.
        trained: Instead of --train, NAME=CHECKPOINT for each candidate. Name a mixture as a:0.25+b:0.75.
        store: Keep each training's measurements in this folder, so that a search resumes.
    """
    if train is not None and trained:
        raise CoherenceError(
            "Pass either --train FILE.py:function or --trained NAME=CHECKPOINT ..., not both."
        )
    if not options.target:
        raise CoherenceError("Pass --target: a few examples of the data that the model will meet.")
    reporting.check()
    examples = _named(candidates, "a candidate")
    names = (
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
    given.update(model=options.model_of(), targets=options.targets(), store=store, encoder=encoder)

    from neural_coherence._datasets.encoders import IMAGE_SIZES, located
    from neural_coherence._datasets.search import select_dataset

    with redirect_stdout(sys.stderr), ExitStack() as stack:  # a training's prints are not the result
        given |= _training(train, stack) if train else {"train": _named(trained, "--trained") or None}
        answer = Answer(select_dataset(candidates=examples, method=method, ray=options.ray, **given))
        seen_by = {"checkpoints": next(iter(given["train"].values())) if trained else None}
        if reporting.show_examples and (name := next(iter(answer.picks.values())).encoder):
            seen_by = {
                "checkpoints": located(name),
                "image_size": options.image_size or IMAGE_SIZES.get(name),
            }
        reporting.write(answer, options, preprocess=given.get("preprocess"), **seen_by)
    answer.print(as_json)


def _named(arguments: tuple[str, ...], role: str) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path) or name in paths:
            raise CoherenceError(f"Write {role} as NAME=PATH, each name once, not {argument!r}.")
        paths[name] = as_path(path)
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
