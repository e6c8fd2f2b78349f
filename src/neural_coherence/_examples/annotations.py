"""Labels of any form: a value, a multi-hot row, a list of names, tags or a mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neural_coherence._examples.columns import TokenIds, Words
from neural_coherence._examples.items import IDS, LABEL_KEYS, MASK, TAG_KEYS, Tensors, has_parts, real_span
from neural_coherence._tasks.grid import thinned
from neural_coherence._tasks.response import IGNORED


def annotation_of(item: Any, raw: object, inputs: Any, tensors: Tensors) -> np.ndarray | None:
    """The item's label as numbers or names, lined up with its input.

    Args:
        raw: The input as it was given. `inputs` is that after preprocessing, and `tensors` without padding.
    """
    record, label = item if has_parts(item) and len(item) == 2 else (item, None)
    if isinstance(record, Mapping):
        keys = LABEL_KEYS + TAG_KEYS * isinstance(raw, Words)
        label = next((record[key] for key in keys if key in record), label)
    if (values := _as_array(label)) is None:
        return None
    if isinstance(raw, Words):
        return _by_token(values, raw, inputs)
    padded = raw.columns if isinstance(raw, TokenIds) else inputs
    if isinstance(padded, Mapping) and MASK in padded and IDS in tensors:
        mask = torch.as_tensor(padded[MASK]).bool().cpu().numpy().ravel()
        return (
            values.ravel()[real_span(mask)][: len(tensors[IDS])] if values.size == len(mask) > 1 else values
        )
    sizes = {tuple(one.shape[-2:]) for one in tensors.values()}
    if values.ndim > 1 and inputs is not raw and values.shape[-2:] not in sizes:
        return None  # the image was resized or cropped, and its mask was not
    return thinned(values)


def _as_array(label: object) -> np.ndarray | None:
    if isinstance(label, Tensor):
        label = label.detach().cpu().float().numpy()
    if not isinstance(label, Sequence | np.ndarray | np.generic | int | float) or isinstance(label, str):
        return None
    try:
        values = np.array(label)
    except (TypeError, ValueError, RuntimeError):  # ragged, as boxes are
        return None
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(np.float32, copy=False)
    return values if values.dtype.kind == "U" and values.ndim == 1 else None


def _by_token(tags: np.ndarray, raw: Words, encoded: Any) -> np.ndarray | None:
    """A word's tag goes to its first token, as in training."""
    if tags.shape != (len(raw.words),):
        return tags
    if not getattr(encoded, "is_fast", False):  # only such a tokenizer says which word a token is from
        return None
    words, blank = encoded.word_ids(), "" if tags.dtype.kind == "U" else IGNORED
    firsts = [
        -1 if word in (None, before) else word for before, word in zip([None, *words], words, strict=False)
    ]
    return np.asarray(np.append(tags, blank)[firsts])
