"""Tokenizers, image processors and feature extractors of transformers, in a run or on the hub."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.audio import MAX_SECONDS, Audio
from neural_coherence._examples.image_recipe import ImageOptions
from neural_coherence._examples.items import MASK
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.model_hints import transformers_config
from neural_coherence._results.notes import Kind

_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model"),
    *("vocab.txt", "vocab.json", "spiece.model"),
)
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class AudioTransform:
    """Runs a feature extractor on one clip at a time, so that no clip is normalised or padded by another."""

    def __init__(self, extractor: Any, origin: str) -> None:
        if not getattr(extractor, "sampling_rate", None):
            raise CoherenceError(f"The examples are audio, but {origin} is a {type(extractor).__name__}.")
        self._extractor, self._rate, self._main = (
            extractor,
            extractor.sampling_rate,
            extractor.model_input_names[0],
        )
        short, long = (self._features(np.zeros(self._rate // part, np.float32)) for part in (2, 1))
        self._has_window = short[self._main].shape == long[self._main].shape
        self.seconds = min(_window(extractor), MAX_SECONDS) if self._has_window else MAX_SECONDS
        self._description = (
            f"Audio (from {origin}): mono, {self._rate:,} Hz, up to {self.seconds:.3g} s, "
            f"through {type(extractor).__name__}."
        )

    def __call__(self, audio: Audio, notes: NoteLog) -> dict[str, np.ndarray]:
        notes.say(self._description, kind=Kind.PREPROCESSING)
        if audio.rate != self._rate:
            notes.count(f"Resampled from {audio.rate:,} Hz")
        features = self._features(audio.resampled(self._rate)[: round(self.seconds * self._rate)])
        if self._has_window:  # the model was trained on its padding too
            return {name: values for name, values in features.items() if name != MASK}
        # With a mask, the probe can tell whether padding reaches the clip, and then runs each clip alone.
        features.setdefault(MASK, np.ones(len(features[self._main]), np.int32))
        return features

    def _features(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        batch = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt")
        return {name: values[0].numpy() for name, values in batch.items()}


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
    raise _not_found("text, not a file,", "tokenizer", model, places)


def find_feature_extractor(model: nn.Module, places: Sequence[str]) -> tuple[Any, str]:
    if found := next(_load("AutoFeatureExtractor", _PROCESSOR_FILES, model, places), None):
        return found
    raise _not_found("audio,", "feature extractor", model, places)


def _not_found(example: str, tool: str, model: nn.Module, places: Sequence[str]) -> CoherenceError:
    searched = ", ".join(_with_origin_of(model, places))
    return CoherenceError(
        f"This is {example} and no {tool} was found{searched and ' in ' + searched}. "
        f"Save the {tool} in the run's folder, or give it as preprocess."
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


def _window(extractor: Any) -> float:
    """In seconds, as Whisper and CLAP state it, or AST, whose frames of 25 ms start 10 ms apart."""
    frames = getattr(extractor, "max_length", None) or math.inf
    stated = (getattr(extractor, name, None) for name in ("chunk_length", "max_length_s"))
    return float(next(filter(None, stated), frames / 100 + 0.015))


def _sized(processor: Any, side: int) -> dict[str, Any]:
    """The settings that make a processor give `side` pixels, keeping its ratio of resize to crop."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    if not getattr(processor, "do_center_crop", False):
        return {"do_resize": True, "size": dict.fromkeys(size, side)}
    crop = dict(processor.crop_size)["height"]
    size = {key: round(value * side / crop) for key, value in size.items()}
    return {"do_resize": True, "size": size, "crop_size": {"height": side, "width": side}}
