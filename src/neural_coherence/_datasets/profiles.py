"""A few statistics of each input, by which a target that is unlike every candidate shows without an encoder.

Briefly trained models cannot show it: to them noise looks like an average example.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._examples.items import IDS, as_tensors

SIDE, LAGS, SYMBOLS = 32, (1, 2, 4, 8), 256
WIDEST_ROW = 1024  # of a table; a longer one is a signal


def profiles(sets: Mapping[str, tuple[object, int]], text_column: str | None) -> dict[str, np.ndarray]:
    """[example, statistic] for each set and its limit. Empty if they differ in form, as text and ids do."""
    preprocessing = Preprocessing(nn.Identity(), preprocess=_profile, text_column=text_column)
    read = partial(read_examples, preprocessing=preprocessing, skip_unreadable=True)
    try:
        batches: dict[str, Any] = {
            role: read(given, role=role, limit=limit).batch(slice(None))
            for role, (given, limit) in sets.items()
        }
    except CoherenceError:  # one set has several forms, which the user's preprocess may well accept
        return {}
    forms = {(form, values.shape[1]) for batch in batches.values() for form, values in batch.items()}
    return {role: batch.popitem()[1].numpy() for role, batch in batches.items() if len(forms) == 1}


def _profile(raw: Any) -> dict[str, np.ndarray]:
    """Under the name of its form."""
    if isinstance(raw, Image):
        return {"image": _correlations(np.asarray(raw.convert("RGB").resize((SIDE, SIDE))))}
    if isinstance(raw, Mapping) and "sampling_rate" in raw:
        return {f"audio at {raw['sampling_rate']}": _correlations(raw["array"])}
    if isinstance(raw, str) or (isinstance(raw, list) and isinstance(raw[0], str | dict)):
        return {"text": _frequencies(np.frombuffer(str(raw).encode(errors="replace"), np.uint8))}
    tensors = as_tensors(raw)
    tensor = tensors[IDS] if IDS in tensors else max(tensors.values(), key=lambda one: one.numel())
    values = tensor.abs().numpy() if tensor.is_complex() else tensor.double().numpy()
    if values.ndim == 1 and not tensor.is_floating_point():
        return {"ids": _frequencies(values[values > 0].astype(int) % SYMBOLS)}
    is_row = len(tensors) == 1 and values.ndim < 2 and values.size <= WIDEST_ROW
    return {f"{tensor.dtype} in {values.ndim} axes": values.ravel() if is_row else _correlations(values)}


def _correlations(values: np.ndarray) -> np.ndarray:
    """Between neighbours along each axis, at each of `LAGS`. Noise has none."""
    centred = values - values.mean()
    scale = np.square(centred).mean() or 1
    along = (np.moveaxis(centred, axis, 0) for axis in range(values.ndim))
    return np.array(
        [(one[lag:] * one[:-lag]).mean() / scale if lag < len(one) else 0 for one in along for lag in LAGS]
    )


def _frequencies(symbols: np.ndarray) -> np.ndarray:
    """Their roots, in which a rare symbol varies as much as a common one."""
    return np.sqrt(np.bincount(symbols, minlength=SYMBOLS) / max(len(symbols), 1))
