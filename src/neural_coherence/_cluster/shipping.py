"""Objects as bytes. Installed libraries go by name, and the user's own code goes along."""

import functools
import importlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from neural_coherence._errors import CoherenceError, require

ON_EVERY_WORKER = ("neural_coherence", "ray", "torch")  # even where they are installed from a checkout
_CACHED_FUNCTION = type(functools.cache(print))


def pack(thing: object) -> bytes:
    cloudpickle = require("ray.cloudpickle", "ray")
    own = {name: module for name, module in list(sys.modules.items()) if _is_users(name, module)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, thing: Any) -> Any:
            recipe = _reduced(thing, own) or super().reducer_override(thing)
            is_copied_function = type(thing) is FunctionType and recipe is not NotImplemented
            return _back_in_its_library(thing, recipe) if is_copied_function else recipe

    pickler: Any = SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
    with ExitStack() as stack, io.BytesIO() as file:
        for name in own.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(own[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, own[name])
        try:
            # Unlike plain pickle, this keeps shared memory shared and lets the reader choose the device.
            torch.save(thing, file, pickler, pickle.HIGHEST_PROTOCOL)
        except Exception as error:  # an object may refuse in any way
            raise CoherenceError(
                f"Your model or function cannot be sent to Ray's workers: {error}. Create open files, "
                "locks and connections inside the function that uses them."
            ) from error
        return file.getvalue()


def unpack(packed: bytes, device: str) -> Any:
    """What was on any of the sender's accelerators goes to `device`."""

    def placed(storage: Any, origin: str) -> Any:
        return storage.cuda() if origin != "cpu" and device == "cuda" else storage

    try:
        return torch.load(io.BytesIO(packed), placed, weights_only=False)
    except (AttributeError, ImportError) as error:
        raise CoherenceError(
            f"A Ray worker cannot load your model or function: {error}. Install the same packages on "
            "every node."
        ) from error


def is_installed(path: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return in_packages or path.startswith(sysconfig.get_path("stdlib"))


def _is_users(name: str, module: object) -> bool:
    if not isinstance(module, ModuleType) or name.partition(".")[0] in ON_EVERY_WORKER:
        return False
    found = object.__getattribute__(module, "__dict__")  # asking a lazy module would make it load
    file = found.get("__file__") or ""
    return found.get("__name__") == name and file.endswith(".py") and not is_installed(file)


def _reduced(thing: Any, own: dict[str, ModuleType]) -> tuple[Any, ...] | None:
    """For what is common in training code, and that cloudpickle cannot send."""
    kind = type(thing)
    if kind is ModuleType and thing.__name__ in own:  # filled in afterwards, as modules import each other
        content = {name: value for name, value in vars(thing).items() if name != "__builtins__"}
        return ModuleType, (thing.__name__,), content
    if kind is _CACHED_FUNCTION and thing.__module__ in (*own, "__main__"):
        return _cached, (thing.__wrapped__, thing.cache_parameters())
    if issubclass(kind, nn.Module) and nn.utils.parametrize.is_parametrized(thing):  # as by weight_norm
        return object.__new__, (kind,), nn.Module.__getstate__(thing)
    return None


def _back_in_its_library(function: FunctionType, recipe: tuple[Any, ...]) -> tuple[Any, ...]:
    """A library's closure, such as a hook, must use the library's own globals and not copies of them."""
    name = function.__globals__.get("__name__", "")
    if name == "__main__" or not is_installed(function.__globals__.get("__file__") or ""):
        return recipe
    make, (code, _, *arguments), (attributes, slots), *rest = recipe
    return make, (code, _GlobalsOf(name), *arguments), (attributes, slots | {"__globals__": {}}), *rest


@dataclass(frozen=True)
class _GlobalsOf:
    module: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of, (self.module,)


def _globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)
