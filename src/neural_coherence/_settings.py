"""The settings that Python and the command share. A field's docstring is its line in `--help`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from os import PathLike
from typing import Any, Literal, Self, get_args

from neural_coherence._errors import CoherenceError

AnyPath = str | PathLike[str]
Precision = Literal["auto", "float32", "bfloat16"]
WeightsChoice = Literal["auto", "raw", "ema"]
TaskName = Literal[
    "classification", "binary", "multi-label", "regression", "tagging", "segmentation",
    "causal-lm", "masked-lm", "embedding", "detection", "generation",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """How a saved run is opened, and where it is measured."""

    metric: str | None = None
    """Which logged metric is the source score."""
    scores: AnyPath | Sequence[float] | Mapping[int, float] | None = None
    """A CSV file of source scores or a TensorBoard log, instead of the trainer's own log."""
    higher_is_better: bool | None = None
    """The source score's direction, if its name does not tell."""
    weights: WeightsChoice = "auto"
    """Which weights to measure where a checkpoint holds both."""
    trust_pickle: bool = False
    """Allow full unpickling, which can run code from the checkpoints."""
    device: str | None = None
    """Such as cpu or cuda:1. By default CUDA if present."""
    ray: bool | str = False
    """Work on the Ray cluster that RAY_ADDRESS or `ray start` names, or else on a new one on this machine."""


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """How examples become a model's inputs, and how it is run on them."""

    task: TaskName | None = None
    """What the model's output means. By default the run's files, the labels and the metric say."""
    preprocess: Callable[..., Any] | None = None
    image_size: int | None = None
    """Resize images to this many pixels a side."""
    mean: tuple[float, ...] | None = None
    """Normalise images with this mean, on a scale of 0 to 1."""
    std: tuple[float, ...] | None = None
    """Normalise images with this standard deviation."""
    text_column: str | None = None
    """The column or key that holds the text."""
    max_source: int | None = None
    """How many source examples give the source's moments. By default all of up to 64, and 16 of more."""
    groups: int = 20
    forward: Callable[[Any, Any], object] | None = None
    include: tuple[str, ...] = ()
    """Measure only the layers that match these patterns."""
    exclude: tuple[str, ...] = ()
    """Leave out the layers that match these patterns."""
    batch_size: int | None = None
    """Examples in a forward pass. It changes the result only by rounding."""
    precision: Precision | None = None
    """Of the forward pass. auto is bfloat16 for a large model on hardware that is built for it."""
    check_setup: bool = True
    """Refuse a model whose accuracy on labelled source examples shows a wrong set-up."""

    diagnose: bool = True
    """Test for a shift at source validation's pick, which takes one pass over 256 source examples."""

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "max_source": 2, "groups": 1}.items():
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Integral) and int(value) >= least
            ):
                raise CoherenceError(f"{name} must be an integer of at least {least}, not {value!r}.")
        if self.task not in (None, *get_args(TaskName)):
            raise CoherenceError(
                f"There is no task {self.task!r}. Choose from: {', '.join(get_args(TaskName))}."
            )
        if self.precision not in (None, *get_args(Precision)):
            raise CoherenceError(f"precision must be auto, float32 or bfloat16, not {self.precision!r}.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a call's keywords."""
        if unknown := options.keys() - {field.name for field in fields(cls)}:
            raise CoherenceError(f"There is no option {min(unknown)!r}. The reference lists them all.")
        given = {name: options[name] for name in ("include", "exclude") if name in options}
        patterns = {name: (one,) if isinstance(one, str) else tuple(one or ()) for name, one in given.items()}
        return cls(**{**options, **patterns})


def settings_of(options: Mapping[str, Any]) -> tuple[RunSettings, ProbeSettings]:
    """From the keywords of a call that opens a run."""
    rest = {"precision": "auto", **options}
    names = {field.name for field in fields(RunSettings)} - {"scores"}
    reading = {name: rest.pop(name) for name in names & rest.keys()} | {
        "scores": rest.pop("source_score", None)
    }
    if reading.get("device") is not None:
        reading["device"] = str(reading["device"])
    return RunSettings(**reading), ProbeSettings.of(rest)
