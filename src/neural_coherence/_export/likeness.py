"""Whether two checkpoints lie close enough together for their mean to be a working model.

Each weight matrix is judged on its own, by its cosine, so that a shared backbone cannot hide a head from
another run. Units come in an arbitrary order in each training, which puts that cosine near 0. Vectors are
not judged: norms start at the same constant in every run.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import median, median_low

import torch
from torch import Tensor, nn

from neural_coherence._export.adapters import Factors, State

MIN_COSINE = 0.3
# A new head on the same features learns partly the same, so a matrix must also keep up with the others.
MIN_SHARE_OF_MEDIAN = 0.6
MIN_SIZE = 16  # the direction of fewer numbers is chance
FAINT = 0.1  # of the median magnitude: a matrix that started at zero or has decayed may point anywhere


def why_apart(pick: State, other: State, model: nn.Module, adapters: Sequence[Factors]) -> str | None:
    matrices = list(_matrices(pick, model))
    factors = [key for layer in adapters for key in layer.keys]
    for key in (*matrices, *factors):
        if key not in other or other[key].shape != pick[key].shape:
            return f"it has no {key} of the same shape"
    sizes = {key: max(_magnitude(pick[key]), _magnitude(other[key])) for key in matrices}
    faint = FAINT * median_low(sizes.values() or [0])
    judged = sizes.keys() - factors
    cosines = {
        key: _cosine(pick[key], other[key]) for key in matrices if key in judged and sizes[key] > faint
    }
    for layer in adapters:
        # One factor starts at zero, and other factors can give the same update.
        found = [_cosine(pick[key], other[key]) for key in layer.keys]
        if len(found) > 1:
            cosines[layer.keys[0]] = max(*found, layer.update_cosine(pick, other) if layer.is_lora else 0)
    least = max(MIN_COSINE, MIN_SHARE_OF_MEDIAN * median(cosines.values() or [0]))
    for key, cosine in cosines.items():
        if not cosine >= least:
            return f"it is from another run, or too far along this one ({key} has cosine {cosine:.2f})"
    return None


def _matrices(state: State, model: nn.Module) -> Iterator[str]:
    """No buffers, since a queue of features changes wholly. Outside the model, only the name can tell."""
    parameters = {key for key, value in model.state_dict(keep_vars=True).items() if type(value) is not Tensor}
    for key, tensor in state.items():
        is_learned = key in parameters or (":" in key and "weight" in key.rpartition(".")[2])
        if is_learned and is_continuous(tensor) and tensor.ndim > 1 and tensor.numel() >= MIN_SIZE:
            yield key


def is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def _magnitude(tensor: Tensor) -> float:
    return float(widened(tensor).norm()) / math.sqrt(tensor.numel())


def _cosine(first: Tensor, second: Tensor) -> float:
    first, second = widened(first), widened(second)
    norms = (first.abs().square().sum() * second.abs().square().sum()).sqrt()
    return float(torch.real((first.conj() * second).sum()) / norms) if norms else 0.0
