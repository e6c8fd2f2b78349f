"""A model's code and settings as plain values that are the same in every process.

An installed library's code is known by its file and version. The user's own code is followed through
the methods, functions and values that it names. When in doubt more is included: a needless change only
costs a new measurement.
"""

import dis
import inspect
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

MAX_DEPTH = 20
_LITERAL = (int, float, str, bytes, type(None), slice, range, Enum, np.generic, torch.dtype)
# What changes as a model is saved, loaded or trained, without changing what it computes.
_BOOKKEEPING = {*vars(nn.Module()), "_name_or_path", "name_or_path", "architectures", "dtype", "use_cache"}


def behaviour(model: nn.Module, forward: object, of_tensor: Callable[[Tensor], str]) -> object:
    walk = _Walk(of_tensor)
    modules = dict(model.named_modules())
    code = [walk.describe(forward), *(walk.describe(module.forward) for module in modules.values())]
    kinds = dict.fromkeys(kind for module in modules.values() for kind in type(module).__mro__)
    own = [(name, value) for kind in kinds if not _library(kind) for name, value in vars(kind).items()]
    # A method may name further methods.
    while named := [(name, value) for name, value in own if walk.uses(name)]:
        own = [(name, value) for name, value in own if not walk.uses(name)]
        code.append(walk.describe(named))
    return code, [(name, walk.settings(module)) for name, module in modules.items()]


class _Walk:
    def __init__(self, of_tensor: Callable[[Tensor], str]) -> None:
        self._of_tensor = of_tensor
        self._seen: dict[int, tuple[int, object]] = {}  # holds each thing, so that its id stays its own
        self._read: set[str] = set()
        self._assigned: set[str] = set()  # counters and caches, which are no settings

    def uses(self, name: str) -> bool:
        is_read = name in self._read or name.removeprefix("_") in self._read  # the latter by a property
        return is_read and name not in self._assigned and not name.startswith("__")

    def settings(self, module: nn.Module) -> object:
        """The attributes that code reads, and all public ones of a library's module."""
        forward = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        caches = _names(forward)[1] if forward else ()
        is_installed = _library(type(module)) is not None

        def counts(name: str, value: object) -> bool:
            is_public = not name.startswith("_") and not isinstance(value, Tensor)
            return name not in caches and (self.uses(name) or (is_installed and is_public))

        kept = {name: value for name, value in sorted(vars(module).items()) if counts(name, value)}
        return type(module).__name__, self.describe(kept)

    def describe(self, thing: Any, depth: int = 0) -> object:
        inner = partial(self.describe, depth=depth + 1)
        if isinstance(thing, _LITERAL):
            return repr(thing)
        if depth > MAX_DEPTH or isinstance(thing, nn.Module):
            return None
        if isinstance(thing, Tensor):
            return self._of_tensor(thing)
        if isinstance(thing, np.ndarray):
            return thing.shape, xxhash.xxh3_128_hexdigest(thing.tobytes())
        if isinstance(thing, tuple | list):
            return [inner(item) for item in thing]
        if isinstance(thing, set | frozenset):
            return sorted(repr(item) for item in thing if isinstance(item, _LITERAL))
        if isinstance(thing, Mapping):
            return [inner(item) for item in thing.items() if item[0] not in _BOOKKEEPING]
        if isinstance(thing, CodeType):
            return thing.co_code, thing.co_names, inner(thing.co_consts)
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        return inner(self._parts(thing))

    def _parts(self, thing: Any) -> object:
        if isinstance(thing, FunctionType):
            return self._function_parts(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property | staticmethod | classmethod):
            return thing.fget if isinstance(thing, property) else thing.__func__
        if isinstance(thing, type | ModuleType):
            return _library(thing) and (thing.__name__, _library(thing))
        if hasattr(type(thing), "model_type") and hasattr(thing, "to_dict"):  # a transformers config
            return thing.to_dict()
        if isinstance(thing, Namespace | SimpleNamespace) or not _library(type(thing)):
            return callable(thing) and thing.__call__, getattr(thing, "__dict__", None)
        return type(thing).__name__, inspect.isbuiltin(thing) and thing.__name__

    def _function_parts(self, function: FunctionType) -> object:
        code = function.__code__
        read, assigned = _names(code)
        self._read |= read
        if library := _installed(function.__globals__.get("__name__", "")):
            return code.co_qualname, library, getattr(function, "__wrapped__", None)
        self._assigned |= assigned
        names = sorted(read - assigned)
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet bound
                used.append(cell.cell_contents)
        holders = [vars(one) for one in used if isinstance(one, type | ModuleType) and not _library(one)]
        members = [holder[name] for holder in holders for name in names if name in holder]
        return code, function.__defaults__, function.__kwdefaults__, used, members


@cache
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and attributes that `code` names, and those among them that it assigns to."""
    found = [one for one in _instructions(code) if one.opcode in dis.hasname]
    assigned = (one.argval for one in found if one.opname.startswith("STORE"))
    return frozenset(one.argval for one in found), frozenset(assigned)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _library(thing: type | ModuleType) -> str | None:
    return _installed(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__)


@cache
def _installed(module: str) -> str | None:
    """What identifies an installed module's code; None for the user's own."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return module
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (module, package))
    file = Path(next(filter(None, files), ""))
    if not {"site-packages", "dist-packages"} & set(file.parts):
        return None
    content = xxhash.xxh3_128_hexdigest(file.read_bytes() if file.suffix == ".py" else b"")
    return f"{module} {getattr(sys.modules.get(package), '__version__', '')} {content}"
