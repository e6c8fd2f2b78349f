"""Digests of content, so that a stored number is reused only for the very same computation."""

from collections.abc import Mapping
from functools import partial
from types import CodeType

import torch
import xxhash
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError

_SIMPLE = (bool, int, float, str, type(None))


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def weights_digest(state: Mapping[str, object]) -> str:
    running = xxhash.xxh3_128()
    for key, value in sorted(state.items()):
        if isinstance(value, Tensor):
            running.update(f"{key} {value.dtype} {list(value.shape)}".encode())
            running.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return running.hexdigest()


def check_finite(state: Mapping[str, object]) -> None:
    """NaN only: a mask in a buffer may well hold infinities."""
    for key, value in state.items():
        # A sum is one fast pass; only when it is NaN need the values themselves be looked at.
        if (
            isinstance(value, Tensor)
            and value.is_floating_point()
            and value.sum().isnan()
            and value.isnan().any()
        ):
            raise CheckpointError(f"NaN in its weights ({key})")


def computation_digest(model: nn.Module, forward: object) -> str:
    """All that decides a model's activations besides its checkpoint: code, settings, unsaved buffers."""
    saved = model.state_dict().keys()
    unsaved = {name: buffer for name, buffer in model.named_buffers() if name not in saved}
    modules = [(name, type(module).__name__, _settings(module)) for name, module in model.named_modules()]
    code = [_behaviour(kind.forward) for kind in dict.fromkeys(type(module) for module in model.modules())]
    return digest(modules, code, weights_digest(unsaved), _behaviour(forward))


def _settings(module: nn.Module) -> list[tuple[str, object]]:
    own = vars(module).items()
    return [(key, _behaviour(value)) for key, value in own if not key.startswith("_") and key != "training"]


def _behaviour(thing: object, depth: int = 3) -> object:
    """A plain description that is the same in every process, unlike a repr with an address."""
    inner = partial(_behaviour, depth=depth - 1)
    if isinstance(thing, _SIMPLE):
        return thing
    if depth == 0:
        return None
    if isinstance(thing, tuple | list):
        return [_behaviour(item, depth) for item in thing]
    if isinstance(thing, Tensor):
        return weights_digest({"": thing}) if depth < 3 else None  # a module's own may be a cache
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if isinstance(thing, partial):
        return inner((thing.func, thing.args, sorted(thing.keywords.items())))
    if (code := getattr(thing, "__code__", None)) is not None:
        captured = [cell.cell_contents for cell in getattr(thing, "__closure__", None) or ()]
        used = [getattr(thing, "__globals__", {}).get(name) for name in code.co_names]
        return _behaviour(code, depth), inner((captured, used, getattr(thing, "__defaults__", None)))
    return getattr(thing, "__name__", None)
