"""What turns a raw image, clip, text or array row into the model's input. One object serves every domain."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, fromarray
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.audio import MAX_SECONDS, Audio
from neural_coherence._examples.columns import Chat, TokenIds, Words, opened
from neural_coherence._examples.image_recipe import (
    ImageOptions,
    ImageTransform,
    recipe_of_model,
    recipe_of_run,
)
from neural_coherence._examples.items import IDS, PLAIN, ArrayRow, as_tensors, is_array_input, is_numeric
from neural_coherence._examples.listing import NoteLog, UnreadableError
from neural_coherence._examples.model_hints import comes_from, image_mode
from neural_coherence._examples.pixels import MODES, PixelScale, to_eight_bits
from neural_coherence._examples.processors import (
    AudioTransform,
    ProcessorTransform,
    find_feature_extractor,
    find_image_processor,
    find_tokenizer,
)
from neural_coherence._examples.tokens import TextTransform, Vocabulary
from neural_coherence._results.notes import Kind
from neural_coherence._settings import ProbeSettings

MAX_CHARACTERS = 1_000_000
_USERS = "your preprocess"


class Preprocessing:
    """Resolved when the first raw example is met, so tensors never need a config or a library.

    In order of precedence: `preprocess`; `image_size`, `mean` and `std`; the files in `places`
    (folders, then hub names); the model's own config; and last an assumption, which the notes spell out.
    """

    def __init__(
        self,
        model: nn.Module,
        places: Sequence[str] = (),
        *,
        preprocess: Callable[..., Any] | None = None,
        image_size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        text_column: str | None = None,
    ) -> None:
        if preprocess is not None and not callable(preprocess):
            raise CoherenceError(f"preprocess must be callable, not {type(preprocess).__name__}.")
        self.model, self.text_column = model, text_column
        self._places = [str(place) for place in places]
        self._options = ImageOptions(image_size, mean, std)
        is_processor = comes_from("transformers", preprocess)
        self._processor = preprocess if is_processor else None
        self.function = None if is_processor else preprocess
        if self.function is not None and self._options.given:
            raise CoherenceError(
                f"The image {self._options.given} cannot be set beside a preprocess function, which does "
                "all the preparing. Leave out image_size, mean and std, or else preprocess."
            )
        self._mode = image_mode(model)
        self._has_met_images, self._tensor_range = False, (math.inf, -math.inf)
        self.pixel_scale = PixelScale()

    @classmethod
    def of(cls, model: nn.Module, places: Sequence[str], settings: ProbeSettings) -> "Preprocessing":
        names = ("preprocess", "image_size", "mean", "std", "text_column")
        return cls(model, places, **{name: getattr(settings, name) for name in names})

    def tokenizer(self) -> tuple[Any, str]:
        """And where it is from."""
        if self._processor is None:
            return find_tokenizer(self.model, self._places)
        return getattr(self._processor, "tokenizer", self._processor), _USERS

    def check_image_options(self) -> None:
        """After all sets are read: the options reach images only, and must not have missed the examples."""
        low, high = self._tensor_range
        is_unnormalised = any(self._options.mean) and 0 <= low < high <= 1
        if self._options.given and (is_unnormalised or not self._has_met_images):
            raise CoherenceError(
                "image_size, mean and std apply to image files and PIL images, not to the arrays among these "
                "examples. Prepare those yourself, or give a preprocess function in place of the options."
            )

    def apply(self, raw: object, notes: NoteLog, prepared: bool = False) -> object:
        """The model's input for one example. If `prepared`, arrays pass as they are, except from .npy."""
        example = self._by_kind(opened(raw), notes, prepared)
        if isinstance(example, Mapping) and IDS in example:
            self._vocabulary.check(as_tensors(example)[IDS])
        return example

    def _by_kind(self, raw: object, notes: NoteLog, prepared: bool) -> object:
        if isinstance(raw, Image):
            return self._image(raw, notes)
        if isinstance(raw, Audio):
            return self._audio(raw, notes)
        if isinstance(raw, str | Words | Chat):
            return self._text(raw, notes)
        if isinstance(raw, TokenIds):
            return self._vocabulary.fitted(raw, notes)
        if isinstance(raw, ArrayRow):
            return self._array(raw.values, notes)
        return self._array(raw, notes) if is_array_input(raw) and not prepared else raw

    def _array(self, raw: object, notes: NoteLog) -> object:
        if self.function is not None:
            notes.say(f"Arrays: {_USERS}, one row at a time.", kind=Kind.PREPROCESSING)
            try:
                return self.function(_own_copy(raw))
            except Exception as error:
                raise CoherenceError(
                    f"preprocess is given every example, and on this {type(raw).__name__} it raised "
                    f"{type(error).__name__}: {error}. If the examples are prepared, leave it out."
                ) from error
        if self._options.given and not isinstance(raw, Mapping):
            notes.say(f"Tensors are taken as prepared, so your {self._options.given} is for the images only.")
            values, (low, high) = as_tensors(raw)[PLAIN], self._tensor_range
            self._tensor_range = min(low, float(values.min())), max(high, float(values.max()))
        if self._processor is None or isinstance(raw, Mapping):  # named inputs are what a processor returns
            return raw
        return self._for_processor(raw if isinstance(raw, Tensor) else as_tensors(raw)[PLAIN], notes)

    def _for_processor(self, values: Tensor, notes: NoteLog) -> object:
        """Bytes are an image still to be processed. Token ids and float images are a processor's output."""
        is_image = values.ndim == 3 and len(values) in MODES
        if values.dtype == torch.uint8 and values.ndim in (2, 3):
            pixels = values.permute(1, 2, 0) if is_image and values.shape[2] not in MODES else values
            return self._image(fromarray(pixels.squeeze(-1).cpu().numpy()), notes)
        if is_image if values.is_floating_point() else values.ndim == 1:
            notes.say(f"Tensors that have the form of the output of {_USERS} are taken as prepared.")
            return values
        raise CoherenceError(
            f"preprocess is a {type(self._processor).__name__}, which is not run on arrays of shape "
            f"{list(values.shape)}. Give a function that calls it, or prepare the examples yourself."
        )

    def _image(self, image: Image, notes: NoteLog) -> object:
        self._has_met_images = True
        image = to_eight_bits(image, self._mode, self.pixel_scale, notes)
        self._mode = image.mode  # where the model does not say, the first image decides for all
        if self.function is not None:
            notes.say(f"Images: {_USERS}, on {image.mode} images.", kind=Kind.PREPROCESSING)
            return self.function(image)
        notes.say(self._image_transform.describe(image), kind=Kind.PREPROCESSING)
        return self._image_transform(image)

    def _audio(self, audio: Audio, notes: NoteLog) -> object:
        if audio.seconds > (limit := MAX_SECONDS if self.function else self._audio_transform.seconds):
            notes.count(f"Cut to the first {limit:.3g} s")
        if self.function is not None:
            notes.say(f"Audio: {_USERS}, on mono samples.", kind=Kind.PREPROCESSING)
            return self.function({"array": audio.samples.copy(), "sampling_rate": audio.rate})
        return self._audio_transform(audio, notes)

    def _text(self, raw: str | Words | Chat, notes: NoteLog) -> object:
        plain: Any = raw.words if isinstance(raw, Words) else raw.messages if isinstance(raw, Chat) else raw
        text = "".join(one["content"] for one in plain) if isinstance(raw, Chat) else "".join(plain)
        if len(text) > MAX_CHARACTERS:
            raise UnreadableError(f"it has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        if not text.strip():
            raise UnreadableError("it is empty")
        if self.function is not None:
            notes.say(f"Text: {_USERS}.", kind=Kind.PREPROCESSING)
            return self.function(copy.deepcopy(plain))
        return self._text_transform(raw, notes)

    @cached_property
    def _image_transform(self) -> ImageTransform | ProcessorTransform:
        if self._processor is not None:
            processor = getattr(self._processor, "image_processor", self._processor)
            return ProcessorTransform(processor, _USERS, self._options)
        recipe = recipe_of_run(self.model, self._places)
        if not recipe and (found := find_image_processor(self.model, self._places)):
            return ProcessorTransform(*found, self._options)
        return ImageTransform(self._options.over(recipe or recipe_of_model(self.model)))

    @cached_property
    def _text_transform(self) -> TextTransform:
        tokenizer, origin = self.tokenizer()
        return TextTransform(tokenizer, origin, self.model, is_own=origin == _USERS or Path(origin).is_dir())

    @cached_property
    def _audio_transform(self) -> AudioTransform:
        if self._processor is None:
            return AudioTransform(*find_feature_extractor(self.model, self._places))
        return AudioTransform(getattr(self._processor, "feature_extractor", self._processor), _USERS)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.model)


def _own_copy(raw: object) -> object:
    """A function may work in place, and the user's data must not change."""
    if isinstance(raw, Mapping):
        return {key: _own_copy(value) for key, value in raw.items()}
    if isinstance(raw, Tensor):
        return raw.detach().clone()
    return np.array(raw) if is_numeric(raw) else raw
