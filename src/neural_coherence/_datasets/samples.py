"""A dataset as a pretrained encoder meets it: its size, its kind, and examples of bounded cost."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, fromarray

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.audio import Audio
from neural_coherence._examples.columns import Chat, Words, opened
from neural_coherence._examples.files import as_paths, list_paths
from neural_coherence._examples.gathered import sample_stream
from neural_coherence._examples.items import ArrayRow, is_array, split_item
from neural_coherence._examples.listing import Listing
from neural_coherence._examples.prepared import peek
from neural_coherence._examples.read import blaming, find_examples

MAX_COUNTED = 10_000  # of an iterable, which has to be gone through to be counted
CHARACTERS, SECONDS = 600, 4  # of a text and of a clip
LATIN = 0.8  # of the letters, in text that an English vocabulary can spell


class Modality(StrEnum):
    IMAGES = "images"
    TEXT = "text"
    OTHER_SCRIPTS = "text in other scripts"
    AUDIO = "audio"
    NUMBERS = "numbers"


SHORTENED = {
    **dict.fromkeys(
        (Modality.TEXT, Modality.OTHER_SCRIPTS), f"A long text is cut to its middle {CHARACTERS} characters."
    ),
    Modality.AUDIO: f"Clips are cut or repeated to {SECONDS} s. On speech, trainings pick better.",
}


@dataclass(frozen=True)
class Sample:
    listing: Listing  # each example has its length as its label, so that the two are sampled together
    limit: int  # of the examples to use
    size: int  # of the whole dataset
    head: list[object]  # a few of its inputs


def sample_of(given: object, role: str, limit: int, column: str | None, is_plain: bool) -> Sample:
    """With `is_plain`, for an encoder that prepares its own inputs, each is an image, a string or a clip."""
    with blaming(role):
        paths = as_paths(given)
        found = list_paths(paths, column, roughly=True) if paths else find_examples(given, column)
        if isinstance(found, Listing):
            listing, size = found, found.total
        else:
            seen = count()
            kept = sample_stream(
                (item for item, _ in zip(islice(found, MAX_COUNTED), seen, strict=False)), limit
            )
            size = next(seen)
            notes = (f"Only the first {size:,} {role} examples of the iterable were read.",)
            listing = Listing(len(kept), kept.__getitem__, notes=notes * (size == MAX_COUNTED))

    def fetch(position: int) -> tuple[object, int]:
        raw = opened(split_item(listing.fetch(position), column)[0])
        raw = _as_text(raw) if is_plain else raw
        return _plain(raw) if is_plain else raw, _length(raw)

    measured = replace(listing, fetch=fetch, classes=())
    head: list[Any] = peek(measured, column, role)[0]
    return Sample(measured, limit, size, [raw for raw, _ in head])


def modality_of(samples: Mapping[str, Sample]) -> Modality:
    """The one that all have. `samples` go by their roles."""
    roles = {_modality(sample.head[0]): role for role, sample in samples.items() if sample.head}
    if len(roles) > 1:
        found = ", but ".join(f"the {role} examples are {kind}" for kind, role in roles.items())
        hint = " Pixels count as images if they are bytes, or lie from 0 to 1." * (Modality.NUMBERS in roles)
        raise CoherenceError(f"All examples must be of one kind: {found}.{hint}")
    modality = next(iter(roles), Modality.NUMBERS)
    is_foreign = modality == Modality.TEXT and not all(_is_latin(one.head) for one in samples.values())
    return Modality.OTHER_SCRIPTS if is_foreign else modality


def _modality(raw: object) -> Modality:
    kinds = {Image: Modality.IMAGES, str | Words | Chat: Modality.TEXT, Audio: Modality.AUDIO}
    return next((modality for kind, modality in kinds.items() if isinstance(raw, kind)), Modality.NUMBERS)


def _is_latin(texts: list[object]) -> bool:
    letters = [one for text in texts for one in str(text) if one.isalpha()]
    return sum(unicodedata.name(one, "").startswith("LATIN") for one in letters) >= LATIN * len(letters)


def _as_text(raw: object) -> object:
    if isinstance(raw, Chat):
        return "\n".join(message["content"] for message in raw.messages if message["role"] != "system")
    return " ".join(raw.words) if isinstance(raw, Words) else raw


def _length(raw: object) -> int:
    """Characters or milliseconds: a document teaches more than a phrase does."""
    return len(raw) if isinstance(raw, str) else round(1000 * raw.seconds) if isinstance(raw, Audio) else 1


def _plain(raw: Any) -> object:
    if isinstance(raw, str):
        return _middle(raw.strip(), CHARACTERS)
    if isinstance(raw, Audio):
        # A short clip is repeated, since silence would stand for its length.
        return Audio(
            np.resize(_middle(raw.samples, SECONDS * raw.rate), SECONDS * raw.rate), raw.rate, SECONDS
        )
    values = raw.values if isinstance(raw, ArrayRow) else raw
    return (is_array(values) and _picture(torch.as_tensor(values).detach().cpu())) or raw


def _middle(whole: Any, length: int) -> Any:
    """Beginnings are often alike: a header, a licence or silence."""
    start = max(0, len(whole) - length) // 2
    return whole[start : start + length]


def _picture(pixels: torch.Tensor) -> Image | None:
    """Bytes, or floats from 0 to 1, with the channels first or last. Normalised pixels cannot be restored."""
    if pixels.ndim == 2 and pixels.dtype == torch.uint8:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.permute(1, 2, 0)
    if pixels.is_floating_point() and pixels.numel() and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = pixels.float().mul(255).round().byte()
    is_picture = pixels.dtype == torch.uint8 and pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)
    return fromarray(pixels.squeeze(2).numpy()) if is_picture else None
