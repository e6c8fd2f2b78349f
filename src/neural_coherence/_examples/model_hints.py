"""What a model says about the inputs that it takes."""

import math
from contextlib import suppress
from typing import Any, cast

from torch import nn

from neural_coherence._examples.pixels import MODES


def comes_from(library: str, value: object) -> bool:
    """An isinstance check that does not import the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def transformers_config(model: nn.Module) -> Any:
    """The config of the outermost transformers model inside `model`, or None."""
    configs = (getattr(module, "config", None) for module in model.modules())
    return next((config for config in configs if comes_from("transformers", config)), None)


def image_mode(model: nn.Module) -> str | None:
    """By the channels of the first convolution."""
    channels = (module.in_channels for module in model.modules() if isinstance(module, nn.Conv2d))
    return next((MODES[count] for count in channels if count in MODES), None)


def padding_id(model: nn.Module) -> int:
    """The id that the model takes for padding: a GPT classifier finds the last real token by it."""
    stated = [getattr(transformers_config(model), "pad_token_id", None)]
    stated += [module.padding_idx for module in model.modules() if isinstance(module, nn.Embedding)]
    return next((index for index in stated if isinstance(index, int) and index >= 0), 0)


def vocabulary_size(model: nn.Module) -> float:
    """Of a model that does not say which embedding is its tokens', the largest bounds it."""
    for module in model.modules():
        with suppress(AttributeError, NotImplementedError):
            return int(cast(Any, module).get_input_embeddings().num_embeddings)
    sizes = (module.num_embeddings for module in model.modules() if isinstance(module, nn.Embedding))
    return max(sizes, default=math.inf)


def generates(model: nn.Module) -> bool:
    return any(hasattr(module, "generate") for module in model.modules())


def max_positions(model: nn.Module) -> float:
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding) and module.padding_idx:
            return module.num_embeddings - module.padding_idx - 1  # RoBERTa counts from after its padding
    stated = getattr(transformers_config(model), "max_position_embeddings", None)
    return stated if isinstance(stated, int) and stated > 0 else math.inf
