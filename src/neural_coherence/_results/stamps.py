"""Whether something is still what was measured, told without torch."""

from contextlib import suppress
from pathlib import Path

import xxhash

BLOCKS, BLOCK_BYTES, END_BYTES = 64, 1 << 10, 1 << 16
WEIGHT_SUFFIXES = (".safetensors", ".bin")  # in a folder; its other files may be edited or deleted
SPLIT_BY_RANK = (".metadata", "*_model_states.pt")


def digest(*parts: object) -> str:
    """A name for plain values."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def stamp_of(path: str) -> str | None:
    """None for what is no local checkpoint."""
    with suppress(OSError):
        if files := _files(path):
            return f"{_times(files)}-{_content(files)}"
    return None


def has_changed(path: str, stamp: str) -> bool:
    """A copy has other times and the same content, which is looked at only then."""
    times, content = stamp.split("-")
    with suppress(OSError):
        return _times(files := _files(path)) != times and _content(files) != content
    return True


def _files(path: str) -> list[Path]:
    if not (place := Path(path)).is_dir():
        return [place]
    whole = sorted(file for file in place.rglob("*model*") if file.suffix in WEIGHT_SUFFIXES)
    return whole or sorted(file for name in SPLIT_BY_RANK for file in place.rglob(name))


def _times(files: list[Path]) -> str:
    return digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)])


def _content(files: list[Path]) -> str:
    """Both ends, where heads and a torch file's checksums lie, and blocks from all over."""
    running = xxhash.xxh3_64()
    for path in files:
        size = path.stat().st_size
        parts = [(0, END_BYTES), (max(0, size - END_BYTES), END_BYTES)]
        parts += [(size * block // BLOCKS, BLOCK_BYTES) for block in range(BLOCKS) if size > 2 * END_BYTES]
        with path.open("rb", buffering=0) as file:
            for start, length in parts:
                file.seek(start)
                running.update(file.read(length))
    return running.hexdigest()
