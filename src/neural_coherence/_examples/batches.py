"""What a batch of examples looks like to the code around a model."""

from collections.abc import Callable

import torch
from torch import Tensor

from neural_coherence._examples.frozen import Batch
from neural_coherence._examples.items import ID_TYPES, IDS, MASK


def real_tokens(batch: Batch) -> Tensor | None:
    """[example, token], true where the token is not padding; None unless the batch is of sequences."""
    if isinstance(batch, Tensor):
        is_ids = batch.ndim == 2 and batch.dtype in ID_TYPES
        return torch.ones_like(batch, dtype=torch.bool) if is_ids else None
    for key, value in batch.items():
        if value.ndim == 2 and key == MASK:
            return value != 0
        if value.ndim == 2 and key.endswith("padding_mask"):  # torch's convention: true is padding
            return value == 0
    return None


def token_ids(batch: Batch) -> Tensor | None:
    return None if real_tokens(batch) is None else batch if isinstance(batch, Tensor) else batch.get(IDS)


def with_ids(batch: Batch, ids: Tensor) -> Batch:
    return ids if isinstance(batch, Tensor) else batch | {IDS: ids}


def map_tensors(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    return {key: change(value) for key, value in batch.items()} if isinstance(batch, dict) else change(batch)


def describe(batch: Batch) -> str:
    """One example's shape."""
    if isinstance(batch, dict):
        return ", ".join(f"{key} {describe(value)}" for key, value in batch.items())
    return str(list(batch.shape[1:]))
