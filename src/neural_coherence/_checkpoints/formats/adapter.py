"""A PEFT adapter folder. It holds the trained tensors only, under names without the adapter's."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from neural_coherence._checkpoints.formats.keys import match_keys, tensors_of
from neural_coherence._checkpoints.formats.state_dict import StateDict
from neural_coherence._errors import CoherenceError, require
from neural_coherence._models.by_name import Shapes


class Adapter(StateDict):
    def match(self, shapes: Shapes, model: nn.Module) -> dict[str, str]:
        # PEFT's loader writes into the model. Its saver only selects and renames, so asking it what it
        # would save gives the same pairs and leaves the model alone.
        own = {key: tensor.detach() for key, tensor in tensors_of(model).items()}
        key_of = {id(tensor): key for key, tensor in own.items()}
        saved = as_peft_saves(model, own, embeddings=False)
        if len(shapes) > len(saved):
            saved = as_peft_saves(model, own, embeddings=True)
        if computed := [name for name, tensor in saved.items() if id(tensor) not in key_of]:
            raise CoherenceError(
                f"This kind of adapter is not supported: PEFT computes {computed[0]} when it saves. "
                "Measure it during training with a Recorder."
            )
        return {key_of[id(saved[name])]: source for name, source in match_keys(shapes, saved).items()}


def as_peft_saves(model: Any, state: Mapping[str, Any], embeddings: bool) -> dict[str, Any]:
    if not getattr(model, "peft_config", None):
        raise CoherenceError(
            "The checkpoints are PEFT adapters, but the model has none. "
            "Pass the model as get_peft_model returned it, or pass no model."
        )
    active = model.active_adapters
    saved: dict[str, Any] = require("peft", "transformers").get_peft_model_state_dict(
        model,
        state_dict=dict(state),
        adapter_name=(active() if callable(active) else active)[0],
        save_embedding_layers=embeddings,
    )
    return saved
