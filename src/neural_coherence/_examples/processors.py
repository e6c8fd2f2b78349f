"""Tokenizers and image processors of transformers: finding them, in a run or on the hub, and calling them."""

import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.image_recipe import ImageOptions
from neural_coherence._examples.items import IDS
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.model_hints import max_positions, transformers_config
from neural_coherence._results.notes import Kind

MAX_TOKENS = 8192  # for models that state no maximum, or one that no batch would fit in memory at
_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model"),
    *("vocab.txt", "vocab.json", "spiece.model"),
)
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class TextTransform:
    """Padding is added later, a batch at a time, so no pad token is needed."""

    def __init__(self, tokenizer: Any, origin: str, model: nn.Module) -> None:
        if not hasattr(tokenizer, "model_max_length"):
            raise CoherenceError(f"The examples are text, but {origin} is a {type(tokenizer).__name__}.")
        self._tokenizer = copy.deepcopy(tokenizer)  # a call overwrites its truncation and padding settings
        self._length = int(min(tokenizer.model_max_length, max_positions(model), MAX_TOKENS))
        self._description = f"Text (from {origin}): {type(tokenizer).__name__}, up to {self._length} tokens."

    def __call__(self, text: str, notes: NoteLog) -> Any:
        notes.say(self._description, kind=Kind.PREPROCESSING)
        encoded = self._tokenizer(text, return_attention_mask=True, verbose=False)
        if len(encoded[IDS]) <= self._length:
            return encoded
        notes.count(f"Cut to {self._length} tokens")
        return self._tokenizer(text, return_attention_mask=True, truncation=True, max_length=self._length)


class ProcessorTransform:
    """Runs a transformers image processor, with the user's options over its own."""

    def __init__(self, processor: Any, origin: str, options: ImageOptions) -> None:
        if "pixel_values" not in getattr(processor, "model_input_names", ()):
            raise CoherenceError(f"The examples are images, but {origin} is a {type(processor).__name__}.")
        self._processor, self._origin = processor, options.added_to(origin)
        self._settings: dict[str, Any] = _sized(processor, options.size) if options.size else {}
        for name, values in (("image_mean", options.mean), ("image_std", options.std)):
            if values:
                self._settings |= {name: values if len(values) > 1 else values[0], "do_normalize": True}

    def __call__(self, image: Image.Image) -> Any:
        return self._processor(images=image, return_tensors="pt", **self._settings)["pixel_values"][0]

    def describe(self, image: Image.Image) -> str:
        return f"Images (from {self._origin}): {image.mode}, through {type(self._processor).__name__}."


def find_image_processor(model: nn.Module, places: Sequence[str]) -> tuple[Any, str] | None:
    if transformers_config(model) is None:  # the hub has nothing for a model that is not its own
        places = [place for place in places if Path(place).is_dir()]
    return next(_load("AutoImageProcessor", _PROCESSOR_FILES, model, places), None)


def find_tokenizer(model: nn.Module, places: Sequence[str]) -> tuple[Any, str]:
    for tokenizer, place in _load("AutoTokenizer", _TOKENIZER_FILES, model, places):
        # With no vocabulary file, transformers builds a tokenizer that reads every word as unknown.
        if len(tokenizer) > len(tokenizer.all_special_ids) + 1:
            return tokenizer, place
    searched = ", ".join(_with_origin_of(model, places))
    raise CoherenceError(
        f"This is text, not a file, and no tokenizer was found{searched and ' in ' + searched}. "
        "Save the tokenizer in the run's folder, or give it as preprocess."
    )


def _with_origin_of(model: nn.Module, places: Sequence[str]) -> list[str]:
    origin = getattr(transformers_config(model), "name_or_path", "")
    return [place for place in dict.fromkeys([*places, str(origin)]) if place]


def _load(
    auto_class: str, files: Sequence[str], model: nn.Module, places: Sequence[str]
) -> Iterator[tuple[Any, str]]:
    for place in _with_origin_of(model, places):
        is_saved_here = any(Path(place, file).is_file() for file in files)
        name, _, revision = (place, "", "") if is_saved_here else place.partition("@")
        if not is_saved_here and (Path(place).exists() or not _HUB_NAME.fullmatch(name)):
            continue
        loader = getattr(require("transformers", "transformers"), auto_class)
        try:
            loaded = loader.from_pretrained(name, revision=revision or None, trust_remote_code=False)
        except Exception as error:  # the tokenizers library raises bare Exceptions
            if is_saved_here:
                reason = str(error).strip().partition("\n")[0]
                raise CoherenceError(
                    f"{auto_class} cannot load {place} ({reason}). Load it yourself, as preprocess."
                ) from error
        else:
            yield loaded, place


def _sized(processor: Any, side: int) -> dict[str, Any]:
    """The settings that make a processor give `side` pixels, keeping its ratio of resize to crop."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    if not getattr(processor, "do_center_crop", False):
        return {"do_resize": True, "size": dict.fromkeys(size, side)}
    crop = dict(processor.crop_size)["height"]
    size = {key: round(value * side / crop) for key, value in size.items()}
    return {"do_resize": True, "size": size, "crop_size": {"height": side, "width": side}}
