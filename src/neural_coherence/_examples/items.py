"""One item of a data set: which part is the input, which the label, and the input as tensors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.columns import choose_columns
from neural_coherence._examples.listing import UnreadableError

Label = int | str
Tensors = dict[str, Tensor]

PLAIN = ""  # the key of an input that is a bare tensor
IDS = "input_ids"
MASK = "attention_mask"
ID_TYPES = (torch.int32, torch.int64)
LABEL_KEYS = ("label", "labels")
TAG_KEYS = ("ner_tags", "tags")  # the labels of a list of words

# Axes of one example, for what transformers' processors return as a batch of one.
_AXES = {IDS: 1, "input_values": 1, "input_features": 2, "pixel_values": 3}


@dataclass(frozen=True)
class ArrayRow:
    """One example from a .npy file, which the user's preprocess may still have to see."""

    values: np.ndarray


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def is_numeric(value: Any) -> bool:
    """Whether this is a number, an array of numbers, or nested lists of Python numbers."""
    if isinstance(value, list | tuple):
        ends = [*value[:1], *value[-1:]]  # enough to tell numbers from a pair (features, label)
        return all(isinstance(end, Number | np.bool_) for end in ends) or all(
            isinstance(end, list | tuple) and is_numeric(end) for end in ends
        )
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, Tensor | Number)


def is_array_input(value: object) -> bool:
    """Numbers, or a dict of them: what may be a model's input as it is."""
    return isinstance(value, Mapping) or is_numeric(value)


def has_parts(item: object) -> TypeGuard[list[Any] | tuple[Any, ...]]:
    """Whether this is such as (input, label), and not a row of numbers."""
    return isinstance(item, list | tuple) and not is_numeric(item)


def has_label_part(item: object) -> bool:
    if isinstance(item, Mapping):
        return any(key in item for key in LABEL_KEYS)
    return has_parts(item) and len(item) == 2 and item[1] is not None


def split_item(item: object, text_column: str | None) -> tuple[object, Label | None]:
    """The input of an item, and its class if it has exactly one."""
    label = None
    if has_parts(item):
        # Of three parts, the second is as often a length or a sample rate as it is the label.
        label = _class_label(item[1]) if len(item) == 2 else None
        item = item[0]
    if isinstance(item, Mapping):
        label = next((_class_label(item[key]) for key in LABEL_KEYS if key in item), label)
        item = _input_of({key: value for key, value in item.items() if key not in LABEL_KEYS}, text_column)
    return item, label


def _class_label(value: Any) -> Label | None:
    if isinstance(value, Tensor | np.ndarray | np.generic) and np.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, int):
        return int(value) if value >= 0 else None  # -1 and -100 mark an example as unlabeled
    return value if isinstance(value, str) and value else None


def label_column(names: Collection[str], of_words: bool = False) -> str | None:
    by_key = {name.strip().lower(): name for name in reversed(list(names))}
    return next((by_key[key] for key in LABEL_KEYS + TAG_KEYS * of_words if key in by_key), None)


def _input_of(record: dict[str, Any], text_column: str | None) -> object:
    """A record's tensors if it has been preprocessed, else its raw example."""
    values = [value for value in record.values() if value is not None]
    if IDS in record or all(map(is_numeric, values)) or any(is_array(one) and one.ndim for one in values):
        return record
    return choose_columns([record], text_column).read(record)


def as_tensors(example: object) -> Tensors:
    """One preprocessed input as named CPU tensors, without padding."""
    if isinstance(example, Mapping):
        keys = [key for key in example if key not in LABEL_KEYS and is_numeric(example[key])]
        tensors = _unpadded(_unbatched({str(key): _tensor(example[key]) for key in keys}))
    else:
        tensors = {PLAIN: _tensor(example)} if is_numeric(example) else {}
    if not tensors:
        raise CoherenceError(
            f"Expected a tensor, a dict of tensors, an image or a string, not this {type(example).__name__}."
        )
    for tensor in tensors.values():
        if not tensor.numel():
            raise UnreadableError("it is empty")
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise UnreadableError("it holds NaN or infinite values")
    return tensors


def _tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu().to_dense().as_subclass(Tensor)
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return torch.from_numpy(array.astype(np.float32))
    if array.dtype.kind == "u" and array.dtype.itemsize > 1:  # token ids are often saved as uint16
        return torch.from_numpy(array.astype(np.int64))
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def _unbatched(tensors: Tensors) -> Tensors:
    if any(key in tensors and tensors[key].shape[:-axes] == (1,) for key, axes in _AXES.items()):
        return {key: tensor.squeeze(0) for key, tensor in tensors.items()}
    return tensors


def _unpadded(tensors: Tensors) -> Tensors:
    """Cut the padding off both ends, so that no position depends on the batch an example came from."""
    if MASK not in tensors:
        return {**tensors, MASK: torch.ones_like(tensors[IDS])} if IDS in tensors else tensors
    mask = tensors[MASK]
    masked = [
        key
        for key, tensor in tensors.items()
        if tensor.ndim <= 2 and tensor.shape[:1] == mask.shape and not key.startswith("decoder_")
    ]
    if len(masked) < 2:  # the mask runs along some other axis, as Whisper's does
        return tensors
    return tensors | {key: tensors[key][real_span(mask.bool().numpy())] for key in masked}


def real_span(mask: np.ndarray) -> slice:
    real = np.flatnonzero(mask).tolist()
    return slice(real[0], real[-1] + 1) if real else slice(0)
