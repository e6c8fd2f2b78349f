"""Objects as bytes. Installed libraries go by name, and the user's own code goes along.

A runtime environment would not do: it cannot add local files to a session that is open, uploads whole folders
with the data in them, and imports modules afresh, without the values that their globals have now.
"""

import functools
import io
import pickle
import pkgutil
import sys
import sysconfig
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from neural_coherence._errors import CoherenceError, require

ON_EVERY_WORKER = ("neural_coherence", "ray", "torch")  # even where they are installed from a checkout
_CACHED_FUNCTION = type(functools.cache(print))


def pack(thing: object) -> bytes:
    cloudpickle = require("ray.cloudpickle", "ray")
    own = {name: module for name, module in list(sys.modules.items()) if _is_users(name, module)}
    names: dict[int, str] = {}  # of the libraries' globals that their closures use

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, thing: Any) -> Any:
            """For what is common in training code, and that cloudpickle cannot send."""
            kind = type(thing)
            if kind is ModuleType and thing.__name__ in own:  # filled in later, as modules import each other
                contents = {name: value for name, value in vars(thing).items() if name != "__builtins__"}
                return ModuleType, (thing.__name__,), contents
            if kind is _CACHED_FUNCTION and thing.__module__ in (*own, "__main__"):
                return _cached, (thing.__wrapped__, thing.cache_parameters())
            if issubclass(kind, nn.Module) and is_parametrized(thing):  # as by weight_norm
                return object.__new__, (kind,), nn.Module.__getstate__(thing)
            recipe = super().reducer_override(thing)
            if recipe is NotImplemented and id(thing) in names and not callable(thing):
                return pkgutil.resolve_name, (names[id(thing)],)
            if recipe is not NotImplemented and kind is FunctionType:
                names.update(_library_globals(thing))
            return recipe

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


def _library_globals(function: FunctionType) -> dict[int, str]:
    """A library's closure, such as a hook, must use the library's own objects and not copies of them."""
    scope = function.__globals__
    if scope.get("__name__") == "__main__" or not is_installed(scope.get("__file__") or ""):
        return {}
    return {id(scope[k]): f"{scope['__name__']}:{k}" for k in function.__code__.co_names if k in scope}


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)
