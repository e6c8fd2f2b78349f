"""From one text to token ids. Padding is added later, a batch at a time, so no pad token is needed."""

import copy
from typing import Any

from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import IDS
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.pretrained import transformers_config
from neural_coherence._results.notes import Kind

MAX_CHARACTERS = 1_000_000
MAX_TOKENS = 8192  # for models that state no maximum, or one that no batch would fit in memory at


class TextTransform:
    def __init__(self, tokenizer: Any, origin: str, model: nn.Module) -> None:
        if not hasattr(tokenizer, "model_max_length"):
            raise CoherenceError(f"The examples are text, but {origin} is a {type(tokenizer).__name__}.")
        self._tokenizer = copy.deepcopy(tokenizer)  # a call overwrites its truncation and padding settings
        self._length = int(min(tokenizer.model_max_length, _positions(model), MAX_TOKENS))
        self._description = f"Text (from {origin}): {type(tokenizer).__name__}, up to {self._length} tokens."

    def __call__(self, text: str, notes: NoteLog) -> Any:
        notes.say(self._description, kind=Kind.PREPROCESSING)
        encoded = self._tokenizer(text, return_attention_mask=True, verbose=False)
        if len(encoded[IDS]) <= self._length:
            return encoded
        notes.count(f"Cut to {self._length} tokens")
        return self._tokenizer(text, return_attention_mask=True, truncation=True, max_length=self._length)


def padding_id(model: nn.Module) -> int:
    """The id that the model takes for padding: a GPT classifier finds the last real token by it."""
    stated = [getattr(transformers_config(model), "pad_token_id", None)]
    stated += [module.padding_idx for module in model.modules() if isinstance(module, nn.Embedding)]
    return next((index for index in stated if isinstance(index, int) and index >= 0), 0)


def _positions(model: nn.Module) -> int:
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding) and module.padding_idx:
            return module.num_embeddings - module.padding_idx - 1  # RoBERTa counts from after its padding
    stated = getattr(transformers_config(model), "max_position_embeddings", None)
    return stated if isinstance(stated, int) and stated > 0 else MAX_TOKENS
