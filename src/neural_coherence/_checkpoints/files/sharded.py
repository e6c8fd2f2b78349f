"""A checkpoint of `torch.distributed.checkpoint`, read as if it were one weight file.

Its `.metadata` is a pickle, which torch's own reader runs. It says where the chunks of each tensor lie in the
ranks' files, and each chunk is what `torch.save` makes of it.
"""

import io
import math
import shlex
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from neural_coherence._checkpoints.files.containers import INCOMPLETE, RemediableError, check_index_size
from neural_coherence._checkpoints.files.nesting import find_weights
from neural_coherence._checkpoints.files.pickles import InertUnpickler, TensorRef
from neural_coherence._checkpoints.files.weight_file import Allocate, WeightFile, fresh_bytes, open_unchanging
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import copy_file

METADATA = ".metadata"
BESIDE_SHARDS = "meta.pt"  # all else that Lightning saves
_MAX_FACT_BYTES = 1 << 16


class _Chunk(NamedTuple):
    file: str
    start: int
    length: int
    region: tuple[slice, ...]


class ShardedFile(WeightFile):
    """A `TensorRef`'s storage is the whole tensor, under its name in the metadata."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._files: dict[str, IO[bytes]] = {}
        self._tensors: dict[str, tuple[TensorRef, list[_Chunk]]] = {}
        self._names: set[str] = set()  # of the ranks' files
        self.tree: dict[Any, Any] = {}
        file = self._opened(path.name)
        check_index_size(path.stat().st_size)
        try:
            self._parse(InertUnpickler(io.BytesIO(file.read())).load())
            self.weights = replace(find_weights(self.tree), composite=path.with_name(BESIDE_SHARDS).exists())
            sizes = {name: path.with_name(name).stat().st_size for name in self._names}
        except CoherenceError:
            raise
        except Exception as error:  # damaged bytes can make a parser raise anything
            raise CheckpointError(INCOMPLETE) from error
        if any(c.start + c.length > sizes[c.file] for _, chunks in self._tensors.values() for c in chunks):
            raise CheckpointError(INCOMPLETE)

    def read(self, stored: TensorRef, allocate: Allocate = fresh_bytes) -> Tensor:
        whole, chunks = self._tensors[stored.storage]
        tensor = allocate(whole.span * whole.dtype.itemsize).view(whole.dtype).view(whole.shape)
        for chunk in chunks:
            piece = WeightFile(self._content(chunk))
            if not isinstance(piece.tree, TensorRef) or piece.tree.shape != tensor[chunk.region].shape:
                raise CheckpointError(INCOMPLETE)
            tensor[chunk.region] = piece.read(piece.tree)
        return tensor.as_strided(stored.shape, stored.stride)

    def write_copy(self, out: Path, replacements: Iterable[tuple[TensorRef, Tensor]]) -> None:
        """`out` is the new metadata, and the ranks' files come to lie beside it."""
        for name in (*self._names, self._path.name):
            copy_file(self._path.with_name(name), out.with_name(name))
        for stored, tensor in replacements:
            for chunk in self._tensors[stored.storage][1]:
                with out.with_name(chunk.file).open("r+b") as copy:
                    copy.seek(chunk.start)
                    piece = WeightFile(content := io.BytesIO(copy.read(chunk.length)))
                    piece.overwrite(content, [(piece.tree, tensor.reshape(stored.shape)[chunk.region])])
                    copy.seek(chunk.start)
                    copy.write(_padded(content.getvalue(), chunk.length))

    def _parse(self, metadata: Any) -> None:
        places = {}
        for index, place in metadata["storage_data"].items():
            if place.get("transform_descriptors"):
                folder = shlex.quote(str(self._path.parent))
                raise RemediableError(
                    "its shards are compressed or encrypted; consolidate them with python -m "
                    f"torch.distributed.checkpoint.format_utils dcp_to_torch {folder} OUT.pt"
                )
            places[index["fqn"], index.get("offset")] = (
                place["relative_path"],
                place["offset"],
                place["length"],
            )
            self._names.add(self._path.with_name(place["relative_path"]).name)  # which refuses other folders
        for name, item in metadata["state_dict_metadata"].items():
            *parents, last = keys = (metadata.get("planner_data") or {}).get(name, [name])
            branch = self.tree
            for key in parents:
                branch = branch.setdefault(key, {})
            if "chunks" in item:
                branch[last] = self._add_tensor(name, item, places)
            elif len(keys) < 3 and "optim" not in name and places[name, None][2] < _MAX_FACT_BYTES:
                with suppress(CheckpointError):  # a step or a score, which the checkpoint can do without
                    value = WeightFile(self._content(_Chunk(*places[name, None], ()))).tree
                    branch[last] = value if isinstance(value, str | int | float) else None

    def _add_tensor(self, name: str, item: Any, places: dict[Any, tuple[str, int, int]]) -> TensorRef:
        dtype = item["properties"].get("dtype") or item["properties"].state[0]
        shape = item["size"]
        stored = TensorRef(name, dtype, 0, shape, torch.empty(shape, device="meta").stride())
        chunks, values = [], 0
        for one in item["chunks"]:
            if count := math.prod(one["sizes"]):  # a rank may have got none of it
                region = tuple(slice(at, at + n) for at, n in zip(one["offsets"], one["sizes"], strict=True))
                chunks.append(_Chunk(*places[name, one["offsets"]], region))
                values += min(count, chunks[-1].length // dtype.itemsize)
        if values != math.prod(shape):
            raise CheckpointError(f"the shards hold only a part of {name}")
        self._tensors[name] = stored, chunks
        return stored

    def _content(self, chunk: _Chunk) -> io.BytesIO:
        file = self._opened(chunk.file)
        file.seek(chunk.start)
        return io.BytesIO(file.read(chunk.length))

    def _opened(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._files[name] = self._stack.enter_context(open_unchanging(self._path.with_name(name)))
        return self._files[name]


@contextmanager
def open_sharded(metadata: Path) -> Iterator[WeightFile]:
    with ExitStack() as stack:
        yield ShardedFile(metadata, stack)


def _padded(archive: bytes, length: int) -> bytes:
    """zipfile's directory is shorter than torch's. A comment at the archive's end makes up for it."""
    if (spare := length - len(archive)) < 0:
        raise CheckpointError("a shard has no room for its new weights")
    return archive[:-2] + spare.to_bytes(2, "little") + bytes(spare)
