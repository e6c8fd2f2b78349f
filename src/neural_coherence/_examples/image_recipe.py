"""How a run sized and normalised its validation images, and the transform that does the same."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.listing import UnreadableError
from neural_coherence._examples.model_hints import comes_from, transformers_config
from neural_coherence._examples.pixels import MAX_PIXELS

MAX_SIDE = 8192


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


class ImageOptions:
    """What the user set by hand."""

    def __init__(self, size: int | None, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
        self.size, self.mean, self.std = size, _floats(mean), _floats(std)
        if size is not None and not (isinstance(size, Integral) and 1 <= size <= MAX_SIDE):
            raise CoherenceError(f"The image size must be a whole number from 1 to {MAX_SIDE}, not {size!r}.")
        if not all(abs(value) <= 1 for value in self.mean):
            raise CoherenceError(f"The mean is for pixels scaled to 0..1, but is {mean}. Divide it by 255.")
        if not all(0 < value < math.inf for value in self.std):
            raise CoherenceError(f"The std must be positive, not {std}.")
        self.given = ", ".join(name for name in ("size", "mean", "std") if getattr(self, name))

    def added_to(self, origin: str) -> str:
        return f"{origin}; your {self.given}" if self.given else origin

    def over(self, recipe: Recipe) -> Recipe:
        size = _pair(self.size) or recipe.size
        mean, std = self.mean or recipe.mean, self.std or recipe.std
        return replace(recipe, origin=self.added_to(recipe.origin), size=size, mean=mean, std=std)


class ImageTransform:
    """Follows a recipe: with timm's own transform for timm's runs, else with Pillow alone."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._native_size: tuple[int, int] | None = None

    def __call__(self, image: Image.Image) -> Tensor:
        recipe = self._recipe
        if recipe.size is None:
            self._check_native_size(image)
        elif max(image.size) / min(image.size) * max(recipe.size) ** 2 > MAX_PIXELS:
            raise UnreadableError(f"at {image.width}x{image.height} it is too thin to resize")
        pixels = self._timm_transform(image) if recipe.is_timm and recipe.size else self._pixels(image)
        mean, std = (_per_channel(values, len(pixels)) for values in (recipe.mean, recipe.std))
        return (pixels.float().div(255) - mean) / std

    def describe(self, image: Image.Image) -> str:
        recipe = self._recipe
        size = f"their own size, {image.height}x{image.width}"
        if recipe.size:
            fit = "squashed" if recipe.crop_mode == "squash" else f"{recipe.crop_mode} crop"
            size = f"{recipe.size[0]}x{recipe.size[1]}, {recipe.interpolation}, {fit} {recipe.crop_pct:.3g}"
        scale = f"mean {_numbers(recipe.mean)}, std {_numbers(recipe.std)}"
        if (recipe.mean, recipe.std) == ((0,), (1,)):
            scale = "pixels scaled to 0..1 (if training normalised them, pass --mean and --std)"
        return f"Images ({recipe.origin}): {image.mode}, {size}, {scale}."

    @cached_property
    def _timm_transform(self) -> Any:
        recipe = self._recipe
        return require("timm.data", "timm").create_transform(
            recipe.size,
            interpolation=recipe.interpolation,
            crop_pct=recipe.crop_pct,
            crop_mode=recipe.crop_mode,
            mean=recipe.mean,  # the colour of a border
            normalize=False,
        )

    def _pixels(self, image: Image.Image) -> Tensor:
        if self._recipe.size:
            image = self._fitted(image, *self._recipe.size)
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)

    def _fitted(self, image: Image.Image, height: int, width: int) -> Image.Image:
        """Rounds as torchvision's Resize and CenterCrop do, so that the pixels equal theirs."""
        recipe = self._recipe
        wide, high = (int(side / recipe.crop_pct + 1e-6) for side in (width, height))
        if recipe.crop_mode != "squash":
            wide, high = (
                max(wide, high * image.width // image.height),
                max(high, wide * image.height // image.width),
            )
        image = image.resize((wide, high), Image.Resampling[recipe.interpolation.upper()])
        left, top = round((wide - width) / 2), round((high - height) / 2)
        return image.crop((left, top, left + width, top + height))

    def _check_native_size(self, image: Image.Image) -> None:
        height, width = self._native_size = self._native_size or (image.height, image.width)
        if (image.height, image.width) != (height, width):
            raise CoherenceError(
                f"This image is {image.height}x{image.width} but earlier ones are {height}x{width}, and "
                "nothing says what size the model was trained at. Pass --image-size (image_size=)."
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


def recipe_of_run(model: nn.Module, places: Sequence[str]) -> Recipe | None:
    for file, args in run_arguments(places):
        try:
            if "imagenet_default_mean_and_std" in args:
                return _from_config(convnext_config(args), f"from {file}", is_timm=False)
            if are_timms(args):
                defaults = getattr(_configured(model), "pretrained_cfg", None)
                config = require("timm.data", "timm").resolve_data_config(dict(args), defaults)
                # train.py gives its validation loader no crop_mode, whatever the arguments or the model say.
                return _from_config(config | {"crop_mode": "center"}, f"from {file}", is_timm=True)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise CoherenceError(
                f"The preprocessing cannot be read from {file} ({error}). Mend it, or give preprocess."
            ) from error
    return None


def recipe_of_model(model: nn.Module) -> Recipe:
    if (module := _configured(model)) is None:
        return Recipe("assumed", _pair(getattr(transformers_config(model), "image_size", None)))
    recipe = _from_config(
        module.pretrained_cfg, "from the model's pretrained_cfg", comes_from("timm", module)
    )
    # A transformer built for another size than its pretrained weights accepts that size only.
    built_for = getattr(getattr(module, "patch_embed", None), "img_size", None)
    return replace(recipe, size=_pair(built_for) or recipe.size)


def convnext_config(args: Mapping[str, Any]) -> dict[str, Any]:
    """The ConvNeXt repository crops at middling sizes only: it leaves small images, and warps large ones."""
    side, is_imagenet = int(args["input_size"]), args["imagenet_default_mean_and_std"]
    return {
        "input_size": (3, side, side),
        "crop_pct": (args.get("crop_pct") or 224 / 256) if 32 < side < 384 else 1.0,
        "crop_mode": "squash" if side >= 384 else "center",
        "interpolation": "bicubic",
        "mean": (0.485, 0.456, 0.406) if is_imagenet else (0.5,) * 3,
        "std": (0.229, 0.224, 0.225) if is_imagenet else (0.5,) * 3,
    }


def _configured(model: nn.Module) -> Any:
    return next((module for module in model.modules() if getattr(module, "pretrained_cfg", None)), None)


def _from_config(config: Mapping[str, Any], origin: str, is_timm: bool) -> Recipe:
    settings = {key: config[key] for key in ("crop_pct", "crop_mode", "interpolation") if config.get(key)}
    settings |= {key: _floats(config[key]) for key in ("mean", "std") if config.get(key)}
    return Recipe(origin, _pair(config.get("input_size")), is_timm=is_timm, **settings)


def _pair(size: Any) -> tuple[int, int] | None:
    if not size:
        return None
    height, width = (size, size) if isinstance(size, Integral) else size[-2:]
    return int(height), int(width)


def _floats(values: Sequence[float] | None) -> tuple[float, ...]:
    return () if values is None else tuple(map(float, np.ravel(values)))


def _per_channel(values: tuple[float, ...], channels: int) -> Tensor:
    column = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
    if len(values) in (1, channels):
        return column
    if len(values) == 3:  # colour statistics on a grey model: timm's loader averages them too
        return column.mean()
    raise CoherenceError(f"The mean and the std need 1 or {channels} values each, not {_numbers(values)}.")


def _numbers(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:.4g}" for value in values)
