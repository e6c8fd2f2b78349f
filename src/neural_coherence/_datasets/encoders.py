"""The pretrained network under which datasets are compared: the default for their kind, or the user's."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from torch import nn

from neural_coherence._checkpoints import SavedRun, open_run
from neural_coherence._checkpoints.hub_model import fetched_if_published
from neural_coherence._datasets.samples import SECONDS, Modality
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.model_hints import transformers_config
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import Forward, unwrapped, usual_forward
from neural_coherence._models.weights import load_weights
from neural_coherence._settings import AnyPath, RunSettings
from neural_coherence._urls import as_path, is_url

DEFAULTS = {
    Modality.IMAGES: "hf://facebook/dinov2-small",
    Modality.TEXT: "hf://sentence-transformers/all-MiniLM-L6-v2",
    Modality.OTHER_SCRIPTS: "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    Modality.AUDIO: "hf://openai/whisper-tiny",
}
IMAGE_SIZES = {"facebook/dinov2-small": 112}  # a quarter of the work of its own 224
WHISPER_POSITIONS = 50 * SECONDS


def default_encoder(modality: Modality) -> str:
    if modality not in DEFAULTS:
        raise CoherenceError(
            "The examples are numbers, and there are pretrained encoders only for images (as files, or with "
            "pixels from 0 to 1), text and audio. Pass a model that takes them as --encoder (encoder=), or "
            "a training function as --train."
        )
    return DEFAULTS[modality]


def located(encoder: AnyPath) -> Sequence[AnyPath]:
    """As a run of one checkpoint. A hub model is fetched."""
    found = fetched_if_published(encoder)
    return [found] if isinstance(found, str | PathLike) else found


def name_of(encoder: nn.Module | AnyPath) -> str:
    """Without a URL's credentials."""
    if isinstance(encoder, nn.Module):
        return type(encoder).__name__
    return str(as_path(encoder) if is_url(encoder) else encoder).removeprefix("hf://")


def built_encoder(encoder: nn.Module | AnyPath, spec: str | None, settings: RunSettings) -> BuiltModel:
    """The user's module; or a hub model, a model's folder or a checkpoint, of which no code is run."""
    if isinstance(encoder, nn.Module):
        return BuiltModel(unwrapped(encoder), forward=_encoding_half(unwrapped(encoder)))
    if not isinstance(encoder, str | PathLike):
        raise CoherenceError(f"encoder must be a name, a path or a module, not a {type(encoder).__name__}.")
    try:
        built = _shortened(loaded(open_run(located(encoder), settings, read_log=False), spec))
    except CoherenceError as error:
        raise type(error)(f"Cannot use the encoder {name_of(encoder)} (--encoder). {error}") from error
    return replace(built, forward=built.forward or _encoding_half(built.model))


def loaded(saved: SavedRun, spec: str | None) -> BuiltModel:
    built = saved.model(spec)
    load_weights(built.model, saved.read(saved.checkpoints[0], built.model))
    return replace(built, description="")


def _shortened(built: BuiltModel) -> BuiltModel:
    """Whisper for clips of a few seconds: its window of 30 would be mostly padding, and most of the work."""
    if getattr(transformers_config(built.model), "model_type", None) != "whisper":
        return built
    whole: Any = built.model
    encoder = whole.get_encoder()
    encoder.config.max_source_positions = WHISPER_POSITIONS
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:WHISPER_POSITIONS])
    frames = slice(2 * WHISPER_POSITIONS)
    return replace(
        built, model=encoder, forward=lambda model, batch: model(batch["input_features"][..., frames])
    )


def _encoding_half(model: nn.Module) -> Forward | None:
    """How to call a model with a decoder, which has nothing to decode here."""
    if not getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return None
    return lambda whole, batch: usual_forward(whole.get_encoder(), batch)
