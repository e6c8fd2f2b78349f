"""Arithmetic on outputs, along their last axis."""

from collections.abc import Callable

import numpy as np

PART_VALUES = 1 << 20


def softmax(logits: np.ndarray) -> np.ndarray:
    shares: np.ndarray = np.exp(logits - logits.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    return shares


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def f1(both: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """From three counts."""
    return np.asarray(2 * both / np.maximum(predicted + true, 1e-30))


def centred_rows(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows - rows.mean(-1, keepdims=True))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def in_parts(
    work: Callable[[np.ndarray], np.ndarray], outputs: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """`work` on a few checkpoints' [T, n, ...] at a time, since it copies what it is given."""
    rows = np.arange(len(outputs)) if rows is None else rows
    size = max(1, PART_VALUES // max(outputs.shape[1] ** 2, outputs[0].size))
    return np.concatenate([work(outputs[rows[start : start + size]]) for start in range(0, len(rows), size)])
