"""Target examples as the model sees them, turned back into something to look at."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from neural_coherence._checkpoints import open_run
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Batch, Preprocessing, read_examples
from neural_coherence._examples.batches import real_tokens
from neural_coherence._examples.items import IDS
from neural_coherence._examples.listing import spread
from neural_coherence._examples.sets import MAX_TARGET, prepared_note, role_of
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import unwrapped
from neural_coherence._results.notes import Kind, Note
from neural_coherence._settings import ProbeSettings, RunSettings

SHOWN = 24
SIDE = 128  # pixels
MAX_CHARACTERS, MAX_VALUES = 600, 24
AUDIO_KEYS = ("input_values", "input_features")  # as feature extractors name their output
SLACK = 0.02  # beyond black and white, which resampling may overshoot by


@dataclass(frozen=True)
class Gallery:
    items: dict[int, Image.Image | str]  # by the example's position, from 1
    classes: dict[int, str]  # likewise, where they are known
    captions: Sequence[str]
    warnings: Sequence[str]


class Previewer:
    """Prepares examples as a measurement would. It runs no model."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are `measure`'s, with its `model` and `checkpoints`."""
        rest = dict(options)
        model, checkpoints = rest.pop("model", None), rest.pop("checkpoints")
        reading = RunSettings(
            **{one.name: rest.pop(one.name) for one in fields(RunSettings) if one.name in rest}
        )
        probing = ProbeSettings.of(rest)
        built = BuiltModel(unwrapped(model) if isinstance(model, nn.Module) else nn.Identity())
        # The run's files may be gone, or name no model. If that matters, the notes will differ and say so.
        with suppress(CoherenceError):
            if checkpoints is not None:
                built = open_run(checkpoints, reading, read_log=False).model(model)
        probing = replace(probing, preprocess=probing.preprocess or built.preprocess)
        self._preprocessing = Preprocessing.of(built.model, built.config_places, probing)

    def gallery(
        self, given: object, name: str, count: int | None, notes: Collection[Note], classes: Sequence[str]
    ) -> Gallery:
        """`count` and `notes` are the measurement's, to tell whether the model saw these as they are here.

        `classes` were predicted for a sample of that many, which is then the one to show.
        """
        role, has_repeats = role_of(name), any(note.kind == Kind.DUPLICATES for note in notes)
        sampled = len(classes) or SHOWN
        limit, prepared = MAX_TARGET if has_repeats else sampled, prepared_note(role) in notes
        read = partial(read_examples, given, self._preprocessing, role=role, limit=limit, prepared=prepared)
        examples = read()
        if not self._preprocessing.pixel_scale.fix() and not isinstance(given, Iterator):
            examples = read()
        if has_repeats:
            examples = examples.distinct(role)
        used = len(examples) if has_repeats else min(examples.total, MAX_TARGET)
        rows = spread(min(examples.total, sampled), SHOWN)
        examples = examples.sample(sampled).at(rows)
        inputs = [_main_input(examples.batch([row])) for row in range(len(examples))]
        items: Sequence[Image.Image | str]
        if (
            isinstance(first := examples.batch([0]), dict)
            and first.keys() & AUDIO_KEYS
            and inputs[0].ndim < 3
        ):
            # Whisper alone has its frames last.
            items, caption = _sounds([one.T for one in inputs] if [*first] == ["input_features"] else inputs)
        elif all(map(_is_image, inputs)):
            items, caption = self._pictures(torch.stack(inputs).float())
        elif real_tokens(first) is not None and not inputs[0].is_floating_point():
            items, caption = self._texts(inputs)
        else:
            items, caption = [_numbers(one) for one in inputs], "The values that the model was given."
        positions = [spread(examples.total, sampled)[row] + 1 for row in rows]
        warnings = [
            f"These were prepared in another way than the measured ones. Here: “{note}” "
            "Pass the model and the preprocessing that the measurement had."
            for note in examples.notes
            if note.kind == Kind.PREPROCESSING and not _is_among(note, notes)
        ]
        if count is not None and used != count:
            warnings.append(f"These are {examples.total:,} examples, but the pick rests on {count:,}.")
        sample = [f"These are {len(rows)} of {examples.total:,}."] * (examples.total > len(rows))
        is_the_sample = len(classes) <= examples.total <= MAX_TARGET and count in (None, used)
        named = (
            dict(zip(positions, (classes[row] for row in rows), strict=True))
            if classes and is_the_sample
            else {}
        )
        sample += ["Each has its predicted class."] * bool(named)
        return Gallery(dict(zip(positions, items, strict=True)), named, [caption, *sample], warnings)

    def _pictures(self, images: Tensor) -> tuple[list[Image.Image], str]:
        shape = f"At {images.shape[2]} x {images.shape[3]} pixels"
        pixels = images.numpy()
        for black, white in [*self._black_and_white(images[0]), (np.zeros(1), np.ones(1))]:
            scaled = (pixels - black) / (white - black)
            if scaled.min() >= -SLACK and scaled.max() <= 1 + SLACK:
                return list(map(_thumbnail, scaled)), f"{shape}, with any normalisation undone."
        low, high = pixels.min((0, 2, 3), keepdims=True), pixels.max((0, 2, 3), keepdims=True)
        stretched = (pixels - low) / np.where(high > low, high - low, 1)
        caption = f"{shape}. Their normalisation is unknown, so each channel is stretched to its own range."
        return list(map(_thumbnail, stretched)), caption

    def _black_and_white(self, like: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
        """What the preprocessing makes of them, if it takes images. That undoes even the user's own."""
        mode = "L" if len(like) == 1 else "RGB"
        plain = [Image.new(mode, (like.shape[2], like.shape[1]), colour) for colour in ("black", "white")]
        with suppress(CoherenceError):
            probes = read_examples(plain, self._preprocessing, role="blank")
            ends = [_main_input(probes.batch([row])) for row in range(2)]
            if all(_is_image(one) and len(one) == len(like) for one in ends):
                black, white = (np.median(one.float().numpy(), (1, 2), keepdims=True) for one in ends)
                return [(black, white)] * bool((black != white).all())
        return []

    def _texts(self, sequences: Sequence[Tensor]) -> tuple[list[str], str]:
        try:
            tokenizer, _ = self._preprocessing.tokenizer()
        except CoherenceError:
            return list(
                map(_numbers, sequences)
            ), "Token ids. To read them, pass the tokenizer as preprocess."
        texts = [f"{_cut(tokenizer.decode(ids.tolist()))} ({len(ids):,} tokens)" for ids in sequences]
        return texts, "Decoded from the tokens that the model was given."


def _main_input(batch: Batch) -> Tensor:
    """Of a batch of one example, without its padding."""
    if isinstance(batch, Tensor):
        return batch[0]
    if IDS in batch and "pixel_values" not in batch and (real := real_tokens(batch)) is not None:
        return batch[IDS][real]
    return max(batch.values(), key=Tensor.numel)[0]


def _is_among(note: str, notes: Collection[str]) -> bool:
    """Where the settings were found does not matter: the run may have moved since."""
    return any(note.rpartition("): ")[2] == other.rpartition("): ")[2] for other in notes)


def _is_image(values: Tensor) -> bool:
    return values.ndim == 3 and len(values) in (1, 3, 4)


def _thumbnail(pixels: np.ndarray) -> Image.Image:
    channels = (pixels[:3].clip(0, 1) * 255).round().astype(np.uint8).transpose(1, 2, 0)
    image = Image.fromarray(channels[..., 0] if len(pixels) == 1 else channels)
    image.thumbnail((SIDE, SIDE))
    return image


def _sounds(clips: Sequence[Tensor]) -> tuple[list[Image.Image], str]:
    """Time runs along the first axis of each."""
    if clips[0].ndim == 1:
        return [
            _waveform(one.float().numpy()) for one in clips
        ], "Waveforms, each at its own length and peak."
    caption = "Spectrograms, each at its own length and range, without any padding."
    return [_spectrogram(one.float().numpy()) for one in clips], caption


def _waveform(samples: np.ndarray) -> Image.Image:
    starts = np.arange(SIDE) * len(samples) // SIDE
    levels = np.linspace(1, -1, SIDE + 1)[:, None] * np.abs(samples).max()
    low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    return Image.fromarray(np.where((low <= levels[:-1]) & (high >= levels[1:]), 40, 255).astype(np.uint8))


def _spectrogram(frames: np.ndarray) -> Image.Image:
    frames = frames[: np.flatnonzero((frames != frames[-1]).any(1)).max(initial=0) + 1]
    shades = (frames - frames.min()) / (np.ptp(frames) or 1)
    return Image.fromarray((255 * (1 - shades.T[::-1])).astype(np.uint8)).resize((SIDE, SIDE))


def _numbers(values: Tensor) -> str:
    form = ".3g" if values.is_floating_point() else ""
    first = " ".join(format(value, form) for value in values.flatten()[:MAX_VALUES].tolist())
    return first + f" … (shape {list(values.shape)})" * (values.numel() > MAX_VALUES)


def _cut(text: str) -> str:
    """The end stays, since that is where a text may have been truncated."""
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} … {text[-half:]}"
