"""Where in a saved object the weights are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from neural_coherence._checkpoints.files.containers import NeedsTrustError
from neural_coherence._checkpoints.files.pickles import Inert, TensorRef

_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net", "network", "module")
_EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
# What the averagers of torch, MMEngine and ema-pytorch keep beside the average.
_AVERAGER_STATE = re.compile(r"n_averaged|steps?|initted|num_updates|decay|online_model\..*")
_RESUME_STATE = re.compile(r"optim|sched|scaler|rng|random|loops|callbacks|param_groups")
_TRAINING_STATE = re.compile(f"{_RESUME_STATE.pattern}|criterion")
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Weights:
    raw: dict[str, TensorRef]
    ema: dict[str, TensorRef]  # empty if the file has none
    # The file may hold more than the network: a LightningModule's loss and metrics, a second network.
    composite: bool = False


def find_weights(tree: Any, depth: int = 0) -> Weights:
    if not isinstance(tree, dict) or "param_groups" in tree or depth > _MAX_DEPTH:
        return Weights({}, {})
    if "_parameters" in tree and "_modules" in tree:
        return Weights(_module_state(tree), {})

    def inside(key: str) -> dict[str, TensorRef]:
        return find_weights(tree.get(key), depth + 1).raw

    if "pytorch-lightning_version" in tree:
        # With weight averaging on, Lightning moves the raw weights aside.
        saved, aside = inside("state_dict") or inside("module"), inside("current_model_state")
        return Weights(aside or saved, saved if aside else {}, composite=True)

    names = [key for key, value in tree.items() if isinstance(value, dict) and isinstance(key, str)]
    nested = {name: state for name in names if not _TRAINING_STATE.search(name) and (state := inside(name))}
    ema = next((nested.pop(name) for name in list(nested) if _EMA.search(name)), {})
    ema = {key: value for key, value in ema.items() if not _AVERAGER_STATE.fullmatch(key)}
    if "message_hub" in tree and ema and "state_dict" in nested:  # MMEngine saves the two swapped
        return Weights(ema, nested["state_dict"])
    if usual := next((key for key in _USUAL_KEYS if key in nested), None):
        return Weights(nested[usual], ema)
    if len(nested) == 1:
        return Weights(nested.popitem()[1], ema)
    if nested:
        joined = {f"{name}.{key}": value for name, state in nested.items() for key, value in state.items()}
        return Weights(joined, ema, composite=True)
    return Weights(ema or _flat_state(tree), {})


def trained_tensors(
    tree: Any, prefix: str = "", around: tuple[int, ...] = ()
) -> Iterator[tuple[str, TensorRef]]:
    """All that training may have set, by its place in the saved object: every network, a loss's weights."""
    if isinstance(tree, TensorRef):
        yield prefix.removesuffix("."), tree
    elif isinstance(tree, dict | list | tuple) and id(tree) not in around and "param_groups" not in tree:
        # Elsewhere, a scalar is a metric.
        in_network = isinstance(tree, dict) and all(isinstance(one, TensorRef) for one in tree.values())
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if isinstance(value, TensorRef) and not (value.shape or in_network):
                continue
            if isinstance(value, TensorRef) or not _RESUME_STATE.search(str(key)):
                yield from trained_tensors(value, f"{prefix}{key}.", (*around, id(tree)))


def _flat_state(tree: dict[Any, Any]) -> dict[str, TensorRef]:
    for key, value in tree.items():
        if isinstance(value, Inert) and value.origin.startswith("_rebuild"):
            raise NeedsTrustError(f"{key} is a special kind of tensor")
    tensors = {key: value for key, value in tree.items() if isinstance(key, str) and type(value) is TensorRef}
    # A lone tensor among other values is a generator's state, and scalars alone are metrics.
    is_state = 2 * len(tensors) > len(tree) and any(tensor.shape for tensor in tensors.values())
    return tensors if is_state else {}


def _module_state(module: dict[str, Any]) -> dict[str, TensorRef]:
    """The `state_dict()` of a module that was pickled whole."""
    transient = module.get("_non_persistent_buffers_set", ())
    state = {
        name: tensor
        for name, tensor in {**module["_parameters"], **module["_buffers"]}.items()
        if isinstance(tensor, TensorRef) and name not in transient
    }
    for name, child in module["_modules"].items():
        if child is not None:
            state |= {f"{name}.{key}": tensor for key, tensor in _module_state(child).items()}
    return state
