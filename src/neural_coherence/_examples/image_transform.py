"""From an 8-bit image to a tensor [channels, height, width]."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.image_recipe import ImageOptions, Recipe
from neural_coherence._examples.listing import UnreadableError
from neural_coherence._examples.pixels import MAX_PIXELS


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


class ProcessorTransform:
    """Runs a transformers image processor, with the user's options over its own."""

    def __init__(self, processor: Any, origin: str, options: ImageOptions) -> None:
        if "pixel_values" not in getattr(processor, "model_input_names", ()):
            raise CoherenceError(f"The examples are images, but {origin} is a {type(processor).__name__}.")
        self._processor = processor
        self._origin = f"{origin}; your {options.given}" if options.given else origin
        self._settings: dict[str, Any] = _sized(processor, options.size) if options.size else {}
        for name, values in (("image_mean", options.mean), ("image_std", options.std)):
            if values:
                self._settings |= {name: values if len(values) > 1 else values[0], "do_normalize": True}

    def __call__(self, image: Image.Image) -> Any:
        return self._processor(images=image, return_tensors="pt", **self._settings)["pixel_values"][0]

    def describe(self, image: Image.Image) -> str:
        return f"Images (from {self._origin}): {image.mode}, through {type(self._processor).__name__}."


def _sized(processor: Any, side: int) -> dict[str, Any]:
    """The settings that make a processor give `side` pixels, keeping its ratio of resize to crop."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    if not getattr(processor, "do_center_crop", False):
        return {"do_resize": True, "size": dict.fromkeys(size, side)}
    crop = dict(processor.crop_size)["height"]
    size = {key: round(value * side / crop) for key, value in size.items()}
    return {"do_resize": True, "size": size, "crop_size": {"height": side, "width": side}}


def _per_channel(values: tuple[float, ...], channels: int) -> Tensor:
    column = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
    if len(values) in (1, channels):
        return column
    if len(values) == 3:  # colour statistics on a grey model: timm's loader averages them too
        return column.mean()
    raise CoherenceError(f"The mean and the std need 1 or {channels} values each, not {_numbers(values)}.")


def _numbers(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:.4g}" for value in values)
