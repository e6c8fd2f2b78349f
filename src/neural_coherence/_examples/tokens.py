"""Text, words and chats through a tokenizer, and token ids checked against the model."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.columns import Chat, TokenIds, Words
from neural_coherence._examples.items import IDS, MASK
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.model_hints import (
    generates,
    max_positions,
    transformers_config,
    vocabulary_size,
)
from neural_coherence._results.notes import Kind

MAX_TOKENS = 8192  # for models that state no maximum, or one that no batch would fit in memory at


class TextTransform:
    """Padding is added later, a batch at a time, so no pad token is needed."""

    def __init__(self, tokenizer: Any, origin: str, model: nn.Module, is_own: bool) -> None:
        """`is_own` says that the tokenizer is set up as it was in training, and not as it was published."""
        if not hasattr(tokenizer, "model_max_length"):
            raise CoherenceError(f"The examples are text, but {origin} is a {type(tokenizer).__name__}.")
        self._tokenizer = copy.deepcopy(tokenizer)  # a call overwrites its truncation and padding settings
        self._origin, self._generates = origin, generates(model)
        self._length = int(min(tokenizer.model_max_length, max_positions(model), MAX_TOKENS))
        # A byte-level tokenizer would run the words together, so taggers are trained with add_prefix_space.
        self._space = "" if is_own or getattr(tokenizer, "add_prefix_space", True) else " "
        self._templated: set[bool] = set()

    def __call__(self, raw: str | Words | Chat, notes: NoteLog) -> Any:
        what, encode = self._encoder(raw)
        name = type(self._tokenizer).__name__
        notes.say(
            f"{what} (from {self._origin}): {name}, up to {self._length} tokens.", kind=Kind.PREPROCESSING
        )
        encoded = encode(return_attention_mask=True, verbose=False)
        if len(encoded[IDS]) <= self._length:
            return encoded
        notes.count(f"Cut to {self._length} tokens")
        return encode(return_attention_mask=True, truncation=True, max_length=self._length)

    def _encoder(self, raw: str | Words | Chat) -> tuple[str, Callable[..., Any]]:
        tokenizer = self._tokenizer
        if isinstance(raw, Chat) and raw.is_pair and not tokenizer.chat_template:
            raw = "".join(message["content"] for message in raw.messages)
        self._templated.add(isinstance(raw, Chat))
        if len(self._templated) > 1:
            raise CoherenceError(
                "Some examples are chats and others plain text, so the chat template would pass for a shift. "
                "Write all of them as messages, or read one column of each with --text-column (text_column=)."
            )
        if isinstance(raw, Chat):  # the template writes the special tokens itself
            return "Chats, in the chat template", partial(
                tokenizer, self._rendered(raw), add_special_tokens=False
            )
        if isinstance(raw, Words):
            words = [self._space + word for word in raw.words]
            return "Lists of words", partial(tokenizer, words, is_split_into_words=True)
        return "Text", partial(tokenizer, raw)

    def _rendered(self, chat: Chat) -> Any:
        if not self._tokenizer.chat_template:
            raise CoherenceError(
                f"This is a chat, but the tokenizer from {self._origin} has no chat template. Save that of "
                "the training beside it, as chat_template.jinja, or give a preprocess function."
            )
        is_open = self._generates and chat.messages[-1]["role"] != "assistant"
        return self._tokenizer.apply_chat_template(
            chat.messages, tools=chat.tools, add_generation_prompt=is_open, tokenize=False
        )


class Vocabulary:
    """The token ids that a model takes."""

    def __init__(self, model: nn.Module) -> None:
        self._size, self._length = vocabulary_size(model), int(min(max_positions(model), MAX_TOKENS))
        pad, end = (getattr(transformers_config(model), f"{one}_token_id", None) for one in ("pad", "eos"))
        ends = end if isinstance(end, list) else [end]
        self._filler = ends[0] if pad is None else pad
        self._is_end = self._filler in ends  # then the first of a run of them is no padding

    def fitted(self, tokens: TokenIds, notes: NoteLog) -> dict[str, np.ndarray]:
        """Without their padding, and no longer than the model takes."""
        columns = tokens.columns
        real = np.flatnonzero(columns[MASK] if MASK in columns else columns[IDS] != self._filler)
        spare = int(self._is_end and MASK not in columns)
        span = (
            range(len(columns[IDS]))[max(real[0] - spare, 0) : real[-1] + 1 + spare]
            if len(real)
            else range(0)
        )
        if len(span) > self._length:
            notes.count(f"Cut to {self._length} tokens")
        return {name: values[span[: self._length]] for name, values in columns.items()}

    def check(self, ids: Tensor) -> None:
        """On a GPU, an id out of range would end the process with no word on its cause."""
        if (highest := int(ids.max())) >= self._size:
            raise CoherenceError(
                f"It has the token id {highest:,}, but the model's vocabulary has {self._size:,} tokens. "
                "Use the tokenizer that the model was trained with."
            )
