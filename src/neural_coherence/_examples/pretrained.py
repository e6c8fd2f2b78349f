"""Tokenizers and image processors of transformers, from a run's folders or from the hub."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from neural_coherence._errors import CoherenceError, require

_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model"),
    *("vocab.txt", "vocab.json", "spiece.model"),
)
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def comes_from(library: str, value: object) -> bool:
    """An isinstance check that does not import the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def transformers_config(model: nn.Module) -> Any:
    """The config of the outermost transformers model inside `model`, or None."""
    configs = (getattr(module, "config", None) for module in model.modules())
    return next((config for config in configs if comes_from("transformers", config)), None)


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
        if not is_saved_here and (Path(place).exists() or not _HUB_NAME.fullmatch(place)):
            continue
        loader = getattr(require("transformers", "transformers"), auto_class)
        try:
            loaded = loader.from_pretrained(place, trust_remote_code=False)
        except Exception as error:  # the tokenizers library raises bare Exceptions
            if is_saved_here:
                reason = str(error).strip().partition("\n")[0]
                raise CoherenceError(
                    f"{auto_class} cannot load {place} ({reason}). Load it yourself, as preprocess."
                ) from error
        else:
            yield loaded, place
