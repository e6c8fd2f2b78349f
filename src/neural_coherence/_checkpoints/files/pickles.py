"""Unpickle what `torch.save` wrote without importing or calling anything that it names.

`torch.load(weights_only=True)` refuses most real training checkpoints (argparse, NumPy scalars, paths,
omegaconf), its allowlist is global to the process, and it reads the optimiser's state too. Here a
tensor becomes a note of where its bytes lie, and every other class becomes an inert dictionary.
"""

import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from operator import mul
from typing import IO, Any, NamedTuple

import torch

_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "UntypedStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}
_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_NUMPY_SCALARS = {"f8": "<d", "f4": "<f", "f2": "<e", "i8": "<q", "i4": "<i", "b1": "?"}


class TensorRef(NamedTuple):
    """A tensor that is still in its file. `offset` and `stride` count elements of the storage."""

    storage: str
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last."""
        return 0 if 0 in self.shape else 1 + sum(map(mul, self.shape, self.stride)) - sum(self.stride)


class Inert(dict[Any, Any]):
    """Stands for an object of any class. Its items are that object's items and attributes."""

    origin = ""  # the name of the class or function that it replaces
    args: tuple[Any, ...]
    state: Any = None  # what it was pickled with, if that is no dictionary

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        self = super().__new__(cls)
        self.args = args
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]  # enums and paths serve as keys
        return id(self)

    def __call__(self, *args: Any) -> "Inert":
        return Inert()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)
        else:
            self.state = state

    def extend(self, items: Iterable[Any]) -> None:
        """Pickle fills subclasses of list through this method."""


def _tensor(storage: Any, offset: Any, shape: Any, stride: Any, *rest: Any) -> TensorRef:
    key, dtype = storage
    # Types newer than the storage classes (float8, uint16) are named after the other arguments.
    if len(rest) > 2 and isinstance(rest[2], torch.dtype):
        dtype = rest[2]
    stored = TensorRef(key, dtype, int(offset), tuple(map(int, shape)), tuple(map(int, stride)))
    is_valid = isinstance(dtype, torch.dtype) and len(shape) == len(stride)
    if not is_valid or min(stored.offset, 0, *stored.shape, *stored.stride) < 0:
        raise pickle.UnpicklingError("a tensor's description is invalid")
    return stored


def _numpy_scalar(dtype: Any, data: Any) -> Any:
    code = _NUMPY_SCALARS.get(dtype.args[0])
    return struct.unpack(code, data)[0] if code else Inert()


# Everything that a file can call.
_CALLABLES: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "__builtin__.set": set,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "numpy._core.multiarray.scalar": _numpy_scalar,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _type, args, _state: rebuild(*args),
}


class InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self.storage_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        if known := _CALLABLES.get(f"{module}.{name}"):
            return lambda *args: known(*args)  # a pickle can set attributes on what it is handed
        if module.partition(".")[0] == "torch" and (dtype := _STORAGE_DTYPES.get(name, _DTYPES.get(name))):
            return dtype
        return type("Inert", (Inert,), {"origin": name})

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the old format keeps a class's source text beside it
            return pid[1]
        _, dtype, key, _device, length, *_ = pid
        if isinstance(dtype, torch.dtype):
            self.storage_bytes[key] = length * dtype.itemsize
        return key, dtype
