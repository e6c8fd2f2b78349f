"""The three containers of weights (torch's zip, torch's old stream, safetensors) as one kind of index.

The libraries' own readers map the file or read all of it. A mapped file that its trainer truncates
kills the process with SIGBUS, so only the index is parsed here, and tensors come from plain reads.
"""

import io
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any

import torch

from neural_coherence._checkpoints.files.pickles import InertUnpickler, TensorRef
from neural_coherence._errors import CheckpointError, CoherenceError

MAX_INDEX_BYTES = 256 << 20
INCOMPLETE = "the file is incomplete or damaged; it may still be being written"

_OLD_FORMAT_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_SAFETENSORS_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "C64": torch.complex64,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U64": torch.uint64,
    "U32": torch.uint32,
    "U16": torch.uint16,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


class RemediableError(CheckpointError):
    """The weights exist, and the message says what makes them readable."""


class NeedsTrustError(RemediableError):
    """Only running the file's own code can open it."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; if you trust the file to run code, pass --trust-pickle")


@dataclass(frozen=True)
class Index:
    tree: Any  # what was saved, with a `TensorRef` for each tensor
    locate: Callable[[str], range]  # a storage's bytes in the file
    # Makes a copy of the file valid again after the named storages were overwritten in it.
    reseal: Callable[[IO[bytes], Iterable[str]], None] = lambda copy, storages: None


def read_index(file: IO[bytes]) -> Index:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    if not start:
        raise CheckpointError("the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise RemediableError("it is a Git LFS pointer; run `git lfs pull`")
    try:
        if start.startswith(b"PK"):
            return _zip_index(file)
        if start[8:9] == b"{":
            return _safetensors_index(file, size)
        if _OLD_FORMAT_MAGIC in start:
            return _stream_index(file, size)
    except CoherenceError:
        raise
    except Exception as error:  # damaged bytes can make a parser raise anything
        raise CheckpointError(INCOMPLETE) from error
    raise CheckpointError(INCOMPLETE if len(start) < 64 else "it is not a torch or safetensors file")


def _zip_index(file: IO[bytes]) -> Index:
    records = {info.filename.partition("/")[2]: info for info in zipfile.ZipFile(file).infolist()}
    if "constants.pkl" in records:
        raise NeedsTrustError("it is a TorchScript archive")
    if any(info.compress_type != zipfile.ZIP_STORED for info in records.values()):
        raise NeedsTrustError("it is a compressed archive")

    def place_of(name: str) -> range:
        record = records[name]
        file.seek(record.header_offset + 26)  # the lengths of the name and the padding, then both
        start = record.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        return range(start, start + record.file_size)

    def locate(storage: str) -> range:
        return place_of(f"data/{storage}")

    def content(name: str) -> bytes:
        place = place_of(name)
        check_index_size(len(place))
        file.seek(place.start)
        data = file.read(len(place))
        if records[name].CRC and zlib.crc32(data) != records[name].CRC:  # torch may leave checksums out
            raise CheckpointError(INCOMPLETE)
        return data

    def reseal(copy: IO[bytes], storages: Iterable[str]) -> None:
        with zipfile.ZipFile(copy, "a") as sealed:
            for storage in storages:
                place = locate(storage)
                copy.seek(place.start)
                checksum = zlib.crc32(copy.read(len(place)))
                sealed.getinfo(records[f"data/{storage}"].filename).CRC = checksum
                if copy.read(4) == b"PK\x07\x08":  # the checksum is repeated after the data
                    copy.seek(place.stop + 4)
                    copy.write(struct.pack("<I", checksum))
            sealed.comment = b""  # makes zipfile write its directory again on closing

    if "byteorder" in records and content("byteorder") != b"little":
        raise NeedsTrustError("it was saved on a big-endian machine")
    return Index(InertUnpickler(io.BytesIO(content("data.pkl"))).load(), locate, reseal)


def _stream_index(file: IO[bytes], size: int) -> Index:
    for _ in ("magic number", "version", "system"):
        InertUnpickler(file).load()
    unpickler = InertUnpickler(file)
    tree = unpickler.load()
    order = InertUnpickler(file).load()
    places, end = {}, file.tell()
    for storage in order:
        start = end + 8  # after its length
        end = start + unpickler.storage_bytes[storage]
        places[storage] = range(start, end)
    if end > size:
        raise CheckpointError(INCOMPLETE)
    return Index(tree, places.__getitem__)


def _safetensors_index(file: IO[bytes], size: int) -> Index:
    (length,) = struct.unpack("<Q", file.read(8))
    check_index_size(length)
    header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    tree, places = {}, {}
    for name, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise CheckpointError(f"{name} has the unsupported type {entry['dtype']}")
        shape = tuple(entry["shape"])
        stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tree[name] = TensorRef(name, _SAFETENSORS_DTYPES[entry["dtype"]], 0, shape, stride)
        places[name] = range(*(8 + length + offset for offset in entry["data_offsets"]))
        if places[name].stop > size:
            raise CheckpointError(INCOMPLETE)
    return Index(tree, places.__getitem__)


def check_index_size(length: int) -> None:
    if length > MAX_INDEX_BYTES:
        raise NeedsTrustError(f"it holds over {MAX_INDEX_BYTES >> 20} MiB of data besides tensors")
