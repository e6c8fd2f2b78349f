"""How a run sized and normalised its validation images, from its own arguments or from the model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from torch import nn

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.pretrained import comes_from, transformers_config

MAX_SIDE = 8192
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Recipe:
    """Resize to `size / crop_pct`, crop the centre, scale to 0..1 and normalise. The names are timm's."""

    origin: str
    size: tuple[int, int] | None = None  # height, width; None keeps the images' own
    crop_pct: float = 1.0
    crop_mode: str = "center"
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    is_timm: bool = False


@dataclass(frozen=True)
class ImageOptions:
    """What the user set by hand."""

    size: int | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None

    @classmethod
    def checked(
        cls, size: int | None, mean: Sequence[float] | None, std: Sequence[float] | None
    ) -> "ImageOptions":
        if size is not None and not (isinstance(size, Integral) and 1 <= size <= MAX_SIDE):
            raise CoherenceError(f"The image size must be a whole number from 1 to {MAX_SIDE}, not {size!r}.")
        options = cls(size, None if mean is None else _floats(mean), None if std is None else _floats(std))
        if not all(abs(value) <= 1 for value in options.mean or ()):
            raise CoherenceError(f"The mean is for pixels scaled to 0..1, but is {mean}. Divide it by 255.")
        if not all(0 < value < math.inf for value in options.std or ()):
            raise CoherenceError(f"The std must be positive, not {std}.")
        return options

    @property
    def given(self) -> str:
        values = {"size": self.size, "mean": self.mean, "std": self.std}
        return ", ".join(name for name, value in values.items() if value)

    def over(self, recipe: Recipe) -> Recipe:
        return replace(
            recipe,
            origin=f"{recipe.origin}; your {self.given}" if self.given else recipe.origin,
            size=(self.size, self.size) if self.size else recipe.size,
            mean=self.mean or recipe.mean,
            std=self.std or recipe.std,
        )


def run_arguments(places: Sequence[str]) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Each args.yaml among the places, and what it holds."""
    for file in filter(Path.is_file, (Path(place, "args.yaml") for place in places)):
        try:
            args = yaml.safe_load(file.read_bytes())
        except yaml.YAMLError as error:
            raise CoherenceError(f"The run's arguments cannot be read from {file} ({error}).") from error
        if isinstance(args, Mapping):
            yield file, args


def are_timms(args: Mapping[str, Any]) -> bool:
    is_convnext = "imagenet_default_mean_and_std" in args
    return not is_convnext and bool(args.keys() & {"img_size", "input_size", "crop_pct", "class_map"})


def find_recipe(model: nn.Module, places: Sequence[str]) -> tuple[Recipe, bool]:
    """The best recipe at hand, and whether it is the run's own word."""
    holder = next((module for module in model.modules() if getattr(module, "pretrained_cfg", None)), None)
    for file, args in run_arguments(places):
        try:
            if recipe := _from_args(args, holder, f"from {file}"):
                return recipe, True
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise CoherenceError(
                f"The preprocessing cannot be read from {file} ({error}). Mend it, or give preprocess."
            ) from error
    if holder is not None:
        return _from_model(holder), False
    side = getattr(transformers_config(model), "image_size", None)
    return Recipe("assumed", _pair(side) if side else None), False


def _from_args(args: Mapping[str, Any], holder: Any, origin: str) -> Recipe | None:
    if "imagenet_default_mean_and_std" in args:  # the ConvNeXt repository
        side = int(args["input_size"])
        mean, std = (_IMAGENET_MEAN, _IMAGENET_STD) if args["imagenet_default_mean_and_std"] else [(0.5,)] * 2
        # It crops only at middling sizes: small images stay as they are, large ones are warped.
        crop_pct = (args.get("crop_pct") or 224 / 256) if 32 < side < 384 else 1.0
        return Recipe(
            origin, (side, side), crop_pct, "squash" if side >= 384 else "center", "bicubic", mean, std
        )
    if are_timms(args):
        resolve = require("timm.data", "timm").resolve_data_config
        config = resolve(dict(args), getattr(holder, "pretrained_cfg", None))
        # train.py gives its validation loader no crop_mode, whatever the arguments or the model say.
        return _from_config(config | {"crop_mode": "center"}, origin, is_timm=True)
    return None


def _from_model(holder: Any) -> Recipe:
    recipe = _from_config(
        holder.pretrained_cfg, "from the model's pretrained_cfg", comes_from("timm", holder)
    )
    # A transformer built for another size than its pretrained weights accepts that size only.
    built_for = getattr(getattr(holder, "patch_embed", None), "img_size", None)
    return replace(recipe, size=_pair(built_for)) if built_for else recipe


def _from_config(config: Mapping[str, Any], origin: str, is_timm: bool) -> Recipe:
    settings = {key: config[key] for key in ("crop_pct", "crop_mode", "interpolation") if config.get(key)}
    settings |= {key: _floats(config[key]) for key in ("mean", "std") if config.get(key)}
    size = _pair(config["input_size"]) if config.get("input_size") else None
    return Recipe(origin, size, is_timm=is_timm, **settings)


def _pair(size: Any) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size[-2:]
    return int(height), int(width)


def _floats(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(value) for value in np.ravel(values))
