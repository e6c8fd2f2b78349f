"""Files, here or at URLs: the one way to write one whole or not at all, and a few ways to look into them."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from neural_coherence._copies import put, remove, upload
from neural_coherence._errors import CoherenceError
from neural_coherence._urls import Ranges, url_of


@contextmanager
def drafted(path: Path, replace: bool = False) -> Iterator[Path]:
    """Where to make the file or folder that becomes `path` once the block has ended without an error."""
    if url := url_of(path):
        with _explained(path), TemporaryDirectory(prefix="ncoh-") as folder:
            yield (draft := Path(folder, url.name))
            url.host.listings.clear()
            if not replace and url.exists():
                raise _taken(path)
            upload(draft, url)
        return
    scratch = path.absolute().parent / f".{uuid.uuid4().hex}.partial"
    with _explained(path):
        scratch.mkdir(parents=True)
        try:
            yield (draft := scratch / path.name)
            # Some libraries write files that only their owner can read. A new folder shows the umask.
            for file in filter(Path.is_file, scratch.rglob("*")):
                with suppress(OSError):  # a file system without permissions
                    file.chmod(scratch.stat().st_mode & 0o666)
            if not replace:
                _claim(path, draft.is_dir())
            if replace and path.is_dir():  # one folder cannot take the place of another
                for file in draft.iterdir():
                    file.replace(path / file.name)
            else:
                draft.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def write_whole(path: Path, text: str) -> None:
    check_writable(path)
    with drafted(path, replace=True) as draft:
        draft.write_bytes(text.encode())


def check_writable(path: Path, replace: bool = True) -> None:
    """Raise now what writing would raise after the work is done. Nothing is left behind."""
    with _explained(path):
        if not replace and (path.exists() or path.is_symlink()):
            raise _taken(path)
        if path.exists() and not path.is_file():
            raise CoherenceError(f"{path} is not a file. Name the file to write.")
        if url := url_of(path):
            with TemporaryDirectory() as folder:
                (empty := Path(folder, "empty")).touch()
                put(empty, probe := url.with_name(f".{url.name}.partial"))
            remove(probe)
        else:
            TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()


def _claim(path: Path, is_folder: bool) -> None:
    """Of two writers only one can create the name. Unlike a hard link, this works on any file system."""
    try:
        if not is_folder:
            path.touch(exist_ok=False)
        elif os.name != "nt":  # where a folder cannot take the place of anything
            path.mkdir()
    except FileExistsError:
        raise _taken(path) from None


def _taken(path: Path) -> CoherenceError:
    return CoherenceError(f"{path} exists already. Choose another name.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise CoherenceError(f"Cannot write {path}: {reason}. Choose another place.") from error


def copy_file(source: Path, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, out.open("wb") as copy:
        shutil.copyfileobj(original, copy)


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, and through links."""
    if url_of(root) is None:
        for parent, folders, files in os.walk(root, followlinks=True):
            yield Path(parent), folders, files
    elif root.is_dir():
        inside = list(root.iterdir())
        folders = [one.name for one in inside if one.is_dir()]
        yield root, folders, [one.name for one in inside if one.is_file()]
        for name in folders:
            yield from walk(root / name)


def state_of(file: IO[bytes]) -> object:
    """Of an open file. It differs once the file has been written to."""
    if isinstance(raw := getattr(file, "raw", None), Ranges):
        with suppress(FileNotFoundError):
            return raw.url.stat(fresh=True)
        return None
    stat = os.fstat(file.fileno())
    return stat.st_size, stat.st_mtime_ns


def starts_with(path: Path, text: str) -> bool:
    """How a file of ours is told from the user's."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(text.encode())) == text.encode()
    return False


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or half-written."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
