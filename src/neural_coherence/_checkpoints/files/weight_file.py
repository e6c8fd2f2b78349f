"""One open weight file: read chosen tensors from it, or copy it with chosen tensors replaced."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._checkpoints.files.containers import INCOMPLETE, NeedsTrustError, read_index
from neural_coherence._checkpoints.files.nesting import find_weights
from neural_coherence._checkpoints.files.pickles import TensorRef
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import state_of

Allocate = Callable[[int], Tensor]  # so many bytes, on the CPU


def fresh_bytes(size: int) -> Tensor:
    """From NumPy, which asks for huge pages: faulting small ones in takes longer than the read."""
    if not size:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.from_numpy(np.empty(size, np.uint8))


class WeightFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file: Any = file  # IO[bytes] does not declare readinto
        self._index = read_index(self._file)
        self.tree = self._index.tree
        try:
            self.weights = find_weights(self.tree)
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise CheckpointError(INCOMPLETE) from error

    def read(self, stored: TensorRef, allocate: Allocate = fresh_bytes) -> Tensor:
        """A contiguous CPU tensor that does not depend on the file."""
        data = allocate(stored.span * stored.dtype.itemsize)
        self._file.seek(self._start(stored))
        try:
            if self._file.readinto(data.numpy().data) != data.numel():
                raise CheckpointError(INCOMPLETE)
        except OSError as error:
            raise CheckpointError(f"the file cannot be read: {error.strerror}") from error
        return _view(data, stored).contiguous()

    def write_copy(self, out: Path, replacements: Iterable[tuple[TensorRef, Tensor]]) -> None:
        """Every other byte stays as it is, so whatever loads this file loads the copy."""
        with out.open("x+b") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
            self.overwrite(copy, replacements)

    def overwrite(self, copy: Any, replacements: Iterable[tuple[TensorRef, Tensor]]) -> None:
        """In an open copy of this file."""
        changed = set()
        for stored, tensor in replacements:
            # Read first: a strided tensor's span may hold another tensor's values.
            data, start = fresh_bytes(stored.span * stored.dtype.itemsize), self._start(stored)
            copy.seek(start)
            copy.readinto(data.numpy().data)
            _view(data, stored).copy_(tensor.detach().reshape(stored.shape))
            copy.seek(start)
            copy.write(data.numpy().data)
            changed.add(stored.storage)
        self._index.reseal(copy, changed)

    def _start(self, stored: TensorRef) -> int:
        try:
            place = self._index.locate(stored.storage)
        except CoherenceError:
            raise
        except Exception as error:  # as when the index was parsed
            raise CheckpointError(INCOMPLETE) from error
        if (span := stored.span) and (stored.offset + span) * stored.dtype.itemsize > len(place):
            raise CheckpointError(INCOMPLETE)
        return place.start + stored.offset * stored.dtype.itemsize


@contextmanager
def open_weight_file(path: Path, trust_pickle: bool = False) -> Iterator[WeightFile]:
    """Raises `CheckpointError` if the file is unusable, or is written to while it is open."""
    with open_unchanging(path) as file:
        try:
            opened = WeightFile(file)
        except NeedsTrustError:
            if not trust_pickle:
                raise
            opened = WeightFile(_resaved(file))
        yield opened


@contextmanager
def open_unchanging(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would block
            raise CheckpointError("it is not a file")
        file = path.open("rb")
    except FileNotFoundError as error:
        raise CheckpointError("the file does not exist") from error
    except OSError as error:
        raise CheckpointError(f"the file cannot be read: {error.strerror}") from error
    with file:
        before = state_of(file)
        yield file
        if state_of(file) != before:
            raise CheckpointError("the file was written to while it was being read")


def _view(data: Tensor, stored: TensorRef) -> Tensor:
    return data.view(stored.dtype).as_strided(stored.shape, stored.stride)


def _resaved(file: IO[bytes]) -> io.BytesIO:
    """Unpickle in full, which runs the file's code, and save its plain content to memory."""

    def plain(value: Any) -> Any:
        if isinstance(value, nn.Module):
            value = value.state_dict()
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, Tensor):
            return value.detach().to_dense().as_subclass(Tensor)
        return value if isinstance(value, str | int | float) else None

    file.seek(0)
    content, resaved = io.BytesIO(file.read()), io.BytesIO()  # torch would disguise a failure to read
    try:
        torch.save(plain(torch.load(content, map_location="cpu", weights_only=False)), resaved)
    except Exception as error:
        raise CheckpointError(f"unpickling failed with {error!r}") from error
    return resaved
