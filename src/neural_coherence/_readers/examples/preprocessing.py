"""What turns a raw image, text or array row into the model's input. One object serves every domain."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from PIL.Image import Image
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._readers.examples import pretrained
from neural_coherence._readers.examples.arrays import ArrayRow
from neural_coherence._readers.examples.image_recipe import ImageOptions, find_recipe
from neural_coherence._readers.examples.image_transform import ImageTransform, ProcessorTransform
from neural_coherence._readers.examples.listing import Notes, UnreadableError
from neural_coherence._readers.examples.pixels import MODES, is_image_file, open_image, to_eight_bits
from neural_coherence._readers.examples.tokens import MAX_CHARACTERS, TextTransform, padding_id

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
        **unknown: object,
    ) -> None:
        if unknown:  # every other option has been taken out on the way here
            raise CoherenceError(f"There is no option {min(unknown)!r}. The reference lists them all.")
        if preprocess is not None and not callable(preprocess):
            raise CoherenceError(f"preprocess must be callable, not {type(preprocess).__name__}.")
        self.text_column = text_column
        self._model = model
        self._places = [str(place) for place in places]
        self._options = ImageOptions.checked(image_size, mean, std)
        is_processor = pretrained.comes_from("transformers", preprocess)
        self._processor = preprocess if is_processor else None
        self._function = None if is_processor else preprocess
        self._mode = _mode_of_first_convolution(model)

    @property
    def padding_id(self) -> int:
        return padding_id(self._model)

    def apply(self, raw: object, notes: Notes) -> object:
        """The model's input for one example. Anything that is not raw passes through."""
        if isinstance(raw, os.PathLike) or (isinstance(raw, str) and is_image_file(raw)):
            raw = open_image(os.fspath(raw))
        if isinstance(raw, Image):
            return self._image(raw, notes)
        if isinstance(raw, str):
            return self._text(raw, notes)
        if isinstance(raw, ArrayRow):
            if self._function is None:
                return raw.values
            notes.say(f"Arrays: {_USERS}, one row at a time.")
            return self._function(raw.values)
        return raw

    def _image(self, image: Image, notes: Notes) -> object:
        image = to_eight_bits(image, self._mode, notes)
        self._mode = image.mode  # where the model does not say, the first image decides for all
        if self._function is not None:
            unused = " The size, mean and std options are not used." if self._options.given else ""
            notes.say(f"Images: {_USERS}, on {image.mode} images.{unused}")
            return self._function(image)
        notes.say(self._image_transform.describe(image))
        return self._image_transform(image)

    def _text(self, text: str, notes: Notes) -> object:
        if len(text) > MAX_CHARACTERS:
            raise UnreadableError(f"it has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        if not text.strip():
            raise UnreadableError("it is empty")
        if self._function is not None:
            notes.say(f"Text: {_USERS}.")
            return self._function(text)
        return self._text_transform(text, notes)

    @cached_property
    def _image_transform(self) -> ImageTransform | ProcessorTransform:
        if self._processor is not None:
            processor = getattr(self._processor, "image_processor", self._processor)
            return ProcessorTransform(processor, _USERS, self._options)
        recipe, is_the_runs = find_recipe(self._model, self._places)
        if not is_the_runs and (found := pretrained.find_image_processor(self._model, self._places)):
            return ProcessorTransform(*found, self._options)
        return ImageTransform(self._options.over(recipe))

    @cached_property
    def _text_transform(self) -> TextTransform:
        if self._processor is not None:
            return TextTransform(getattr(self._processor, "tokenizer", self._processor), _USERS, self._model)
        return TextTransform(*pretrained.find_tokenizer(self._model, self._places), self._model)


def _mode_of_first_convolution(model: nn.Module) -> str | None:
    channels = (module.in_channels for module in model.modules() if isinstance(module, nn.Conv2d))
    return next((MODES[count] for count in channels if count in MODES), None)
