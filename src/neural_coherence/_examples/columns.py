"""Which columns of a record are the model's input, and the raw example that they hold."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from neural_coherence._copies import filled
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.audio import AUDIO_HEADER, AUDIO_SUFFIXES, audio_of, open_audio
from neural_coherence._examples.listing import UnreadableError
from neural_coherence._examples.pixels import IMAGE_SUFFIXES, open_image

TEXT_KEYS = ("text", "sentence", "review", "content", "document", "body", "comment", "message", "prompt")
_CHAT_KEYS = ("messages", "conversations", "conversation")
_WORD_KEYS = ("tokens", "words")
_ID_KEYS = ("input_ids", "token_ids", "tokens")
_BESIDE_IDS = ("attention_mask", "token_type_ids")
_NO_INPUTS = ("id", "label", "labels")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}  # ShareGPT's

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Words:
    """A text that is split already, as a tagger's is."""

    words: list[str]


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]  # each with a role, and a string as its content
    tools: list[Any] | None = None
    is_pair: bool = False  # of a prompt and its completion, which also read as one plain text


@dataclass(frozen=True)
class TokenIds:
    """The output of a tokenizer, as a file keeps it."""

    columns: dict[str, np.ndarray]


class Form(StrEnum):
    MEDIA = "media"
    TEXT = "text"
    WORDS = "lists of words"
    IDS = "token ids"
    CHAT = "chats"


@dataclass(frozen=True)
class Columns:
    form: Form
    names: tuple[str, ...]
    beside: tuple[str, ...] = ()  # read too, where a record has them

    def __str__(self) -> str:
        return f"the {self.form} in {' and '.join(map(repr, self.names))}"

    def read(self, record: Record, folder: Path = Path()) -> object:
        """The raw example. A file that it names is looked for in `folder`."""
        values = [record.get(name) for name in self.names]
        if is_blank(values[0]):
            raise UnreadableError("it is empty")
        if self.form == Form.TEXT:
            return str(values[0])
        if self.form == Form.MEDIA:
            return _media(values[0], folder)
        beside = {_key(name): _parsed(record[name]) for name in self.beside if not is_blank(record.get(name))}
        if self.form == Form.CHAT:
            return _chat(values, beside)
        if self.form == Form.IDS:
            return _token_ids({"input_ids": _parsed(values[0]), **beside})
        if not isinstance(words := _parsed(values[0]), list) or None in words:
            raise UnreadableError("it is not a list of words")
        return Words([str(word) for word in words])


def choose_columns(records: Sequence[Record], wanted: str | None) -> Columns:
    """The column asked for, else one with a usual name, else the only one that can be an input."""
    forms: dict[str, Form] = {}
    for record in records:
        for name, value in record.items():
            if name not in forms and (form := _form(name, value)):
                forms[name] = form
    by_key = {_key(name): name for name in forms}

    def named(keys: Sequence[str], *allowed: Form) -> list[str]:
        return [by_key[key] for key in keys if key in by_key and forms[by_key[key]] in allowed][:1]

    others = [key for key in by_key if key not in (*_NO_INPUTS, *_BESIDE_IDS)]
    texts = [key for key in others if forms[by_key[key]] == Form.TEXT]
    words = named(_WORD_KEYS, Form.WORDS)
    pair = named(["prompt"], Form.TEXT, Form.CHAT) + named(["completion"], Form.TEXT, Form.CHAT)
    usual = (
        named(others, Form.MEDIA),
        named(_CHAT_KEYS, Form.CHAT),
        pair if len(pair) == 2 else named(["prompt"], Form.CHAT),
        [] if words and _is_tagged(records, words[0]) else named(TEXT_KEYS, Form.TEXT),
        named(_ID_KEYS, Form.IDS),
        words,
        named(texts, Form.TEXT) if len(texts) == 1 else [],
        named(others, Form.CHAT) if len(others) == 1 else [],
    )
    if not (names := named([_key(wanted)], *Form) if wanted else next(filter(None, usual), [])):
        problem = (
            f"There is no text column {wanted!r}" if wanted else "It is not clear which column is the text"
        )
        found = [*dict.fromkeys(name for record in records[:100] for name in record)]
        advice = "Name it with --text-column (text_column=)" if forms else "Save numbers as .npy"
        raise CoherenceError(f"{problem} among {found}. {advice}.")
    form = Form.CHAT if len(names) == 2 else forms[names[0]]
    beside = {Form.IDS: _BESIDE_IDS, Form.CHAT: ("system", "tools")}.get(form, ())
    present = dict.fromkeys(name for record in records for name in record if _key(name) in beside)
    return Columns(form, tuple(names), tuple(present))


def is_blank(value: object) -> bool:
    return (
        not value.strip() if isinstance(value, str) else value is None or (type(value) is list and not value)
    )


def opened(raw: object) -> object:
    """The image or the audio that `raw` is the path of, or else `raw`. A string may as well be text."""
    is_name = (
        isinstance(raw, str) and len(raw) < 1024 and raw.lower().endswith(IMAGE_SUFFIXES + AUDIO_SUFFIXES)
    )
    if isinstance(raw, os.PathLike) or (is_name and Path(str(raw)).is_file()):
        path = os.fspath(raw)  # type: ignore[call-overload]
        return _opener(path)(path)
    return raw


def _opener(name: str, header: bytes = b"") -> Callable[[Any], object]:
    return open_audio if name.lower().endswith(AUDIO_SUFFIXES) or AUDIO_HEADER.match(header) else open_image


def _key(name: object) -> str:
    return str(name).strip().lower()


def _parsed(value: Any) -> Any:
    """Tables often keep a list or an object as its JSON, and pandas a list as an array."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value.tolist() if isinstance(value, np.ndarray) else value


def _form(name: str, value: Any) -> Form | None:
    if isinstance(value, Image):
        return Form.MEDIA
    if isinstance(value, Mapping):  # as the datasets library keeps a file, or decoded audio
        return Form.MEDIA if "bytes" in value or {"array", "sampling_rate"} <= value.keys() else None
    value = _parsed(value) if _key(name) in (*_CHAT_KEYS, *_WORD_KEYS, *_ID_KEYS) else value
    if isinstance(value, str):
        return Form.TEXT
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(turn := _parsed(first), Mapping) and ("role" in turn or "from" in turn):
        return Form.CHAT
    if isinstance(first, str | int | float):
        is_text = any(isinstance(part, str) for part in value)
        return Form.WORDS if is_text else Form.IDS
    return None


def _is_tagged(records: Sequence[Record], words: str) -> bool:
    """Whether another column has a value for each word. Else they only derive from a text beside them."""
    lists = [
        {name for name, one in record.items() if isinstance(one, list) and len(one) == len(record[words])}
        for record in records[:100]
        if isinstance(record.get(words), list)
    ]
    return bool(lists) and len(set.intersection(*lists)) > 1


def _media(value: Any, folder: Path) -> object:
    if not isinstance(value, Mapping):
        return value
    if value.get("array") is not None:
        return audio_of(value["array"], value["sampling_rate"])
    content, path = value.get("bytes"), value.get("path") or ""
    if content and isinstance(content, bytes):
        return _opener(path, content)(BytesIO(content))
    if content or not path:
        raise UnreadableError("it holds neither the bytes of a file nor its path")
    return _opener(path)(filled(str(folder / path)))


def _token_ids(columns: Record) -> TokenIds:
    for name, values in columns.items():
        if not (
            isinstance(values, list) and all(isinstance(one, int) and 0 <= one < 2**63 for one in values)
        ):
            raise UnreadableError(f"its {name} is not a list of integers from 0 on")
    if len(set(map(len, columns.values()))) > 1:
        raise UnreadableError(f"its {' and '.join(columns)} differ in length")
    return TokenIds({name: np.array(values, dtype=np.int64) for name, values in columns.items()})


def _chat(values: Sequence[Any], beside: Record) -> Chat:
    """`values` are the messages, or a prompt and its completion, each as messages or as a string."""
    turns = [{"role": "system", "content": beside["system"]}] if "system" in beside else []
    for role, value in zip(
        ("user", "assistant"), values if values[1:] else map(_parsed, values), strict=False
    ):
        if not is_blank(value):
            turns += value if isinstance(value, list) else [{"role": role, "content": value}]
    messages = [_message(_parsed(turn)) for turn in turns]
    if [message["role"] for message in messages[:2]] == ["system"] * 2:  # the column repeats the first turn
        del messages[0]
    tools = beside.get("tools")
    is_pair = len(values) == 2 and isinstance(values[0], str)
    return Chat(messages, [*map(_parsed, tools)] if isinstance(tools, list) else None, is_pair)


def _message(turn: object) -> dict[str, Any]:
    # Parquet gives every message the fields of all the others, and a template takes a null for a value.
    fields = {key: one for key, one in turn.items() if one is not None} if isinstance(turn, Mapping) else {}
    role = _key(fields.pop("from", None) or fields.get("role", ""))
    content = fields.pop("value", fields.get("content", "" if "tool_calls" in fields else None))
    if isinstance(content, list) and all(
        isinstance(one, dict) and one.get("type") == "text" for one in content
    ):
        content = "".join(part.get("text") or "" for part in content)
    if not role or not isinstance(content, str | int | float):
        raise UnreadableError("each of its messages needs a role, and text as its content")
    return fields | {"role": _ROLES.get(role, role), "content": str(content)}
