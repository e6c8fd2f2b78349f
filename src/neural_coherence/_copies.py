"""Local copies of files at URLs, for the libraries that take only a path, and the way back."""

import atexit
import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from neural_coherence._aliases import ALIASES, as_given
from neural_coherence._errors import CoherenceError
from neural_coherence._urls import TransferError, Url, as_path, is_url, url_of

THREADS = 16
MAX_SMALL_BYTES = 64 << 20
MAX_MIRRORED = 2_000_000


def place_for(url: Url) -> Path:
    """A new local path for it, which is gone when the process ends. Messages show the URL in its stead."""
    folder = tempfile.mkdtemp(dir=_scratch())
    ALIASES[folder + os.sep] = str(Url(url.parts[0]))
    return Path(folder, *(part for part in url.parts[1:] if part != ".."))


def download(pairs: Iterable[tuple[Url, Path]]) -> None:
    def copy(url: Url, local: Path) -> None:
        try:
            local.parent.mkdir(parents=True, exist_ok=True)
            with url.open("rb") as source, local.open("wb") as file:
                shutil.copyfileobj(source, file, 16 << 20)
        except OSError as error:
            raise TransferError(f"Cannot fetch {url}: {error.strerror}.") from error

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(lambda pair: copy(*pair), pairs))


def with_small_files(folder: Path, suffixes: Sequence[str]) -> Path:
    """The folder, or for one at a URL a copy with those of its own files that may be settings."""
    if (url := url_of(folder)) is None:
        return folder
    (local := place_for(url)).mkdir(parents=True)
    files = (file for file in url.glob("*") if file.suffix in suffixes and file.is_file())
    download((file, local / file.name) for file in files if file.stat().st_size <= MAX_SMALL_BYTES)
    return local


def mirrored(given: str, at_once: Sequence[str]) -> str:
    """A local file, folder or glob with the names of the one at a URL. A local one comes back as it is.

    Files with the suffixes `at_once` are downloaded. The others stay empty until they are `filled`.
    """
    if (url := url_of(as_path(given)) if is_url(given) else None) is None:
        return given.removeprefix("file://")
    is_glob = glob.has_magic(str(url)) and not url.exists()
    root = next(one for one in url.parents if not glob.has_magic(str(one))) if is_glob else url
    try:
        names = root.call(lambda files, path: _names(files, path, url.relative_to(root).parts))
    except FileNotFoundError:
        names = []
    if not names:
        raise CoherenceError(f"There is no such file or folder: {url}.")
    if len(names) > MAX_MIRRORED:
        raise CoherenceError(f"{url} has more than the limit of {MAX_MIRRORED:,} files. Give a part of it.")
    home = place_for(root)
    for name in names:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    download((root / name, home / name) for name in names if (root / name).suffix.lower() in at_once)
    return str(home / url.relative_to(root))


def filled(path: str) -> str:
    """`path`, with its content if it is one of `mirrored`."""
    local, original = Path(path), as_given(os.path.normpath(path))
    url = url_of(as_path(original)) if is_url(original) and local.is_relative_to(_scratch()) else None
    if url and not (local.exists() and local.stat().st_size):
        download([(url, local)])
    return path


def upload(local: Path, url: Url) -> None:
    """A file or a folder. If that fails, none of a folder is left there, and the error names a local copy."""
    files = [local] if local.is_file() else list(filter(Path.is_file, local.rglob("*")))
    sent = []
    try:
        for file in sorted(files, key=lambda file: file.stat().st_size):  # nothing loads without the weights
            put(file, to := url.joinpath(*file.relative_to(local).parts))
            sent.append(to)
    except TransferError as error:
        for one in sent:
            remove(one)
        kept = Path(tempfile.mkdtemp(prefix="ncoh-unsent-"), url.name)
        (shutil.copyfile if local.is_file() else shutil.copytree)(local, kept)
        raise TransferError(f"{error} It is kept at {kept}.") from None


def put(local: Path, url: Url) -> None:
    def send(files: Any, path: str) -> None:
        if not files.async_impl:  # object stores need no folders, and would make a mistyped bucket
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        files.put_file(str(local), path)

    if url.scheme.startswith("http"):
        raise CoherenceError(f"Cannot write {url}: web addresses are only read. Choose another place.")
    url.call(send, "write")
    url.host.listings.clear()


def remove(url: Url) -> None:
    with suppress(TransferError):
        url.call(lambda files, path: files.rm_file(path), "delete")


def _names(files: Any, path: str, pattern: Sequence[str]) -> list[str]:
    """Of the files at or below `path`, from there."""
    if not pattern and files.info(path)["type"] != "directory":
        return [""]
    matches = (
        files.glob("/".join([path, *pattern]), detail=True) if pattern else {path: {"type": "directory"}}
    )
    found = [
        file
        for match, info in matches.items()
        for file in (files.find(match) if info["type"] == "directory" else [match])
    ]
    names = (file.removeprefix(path).lstrip("/") for file in found if not file.endswith("/"))
    return [name for name in dict.fromkeys(names) if name and ".." not in name.split("/")]


@cache
def _scratch() -> str:
    folder, maker = tempfile.mkdtemp(prefix="ncoh-"), os.getpid()

    @atexit.register
    def clear() -> None:
        if os.getpid() == maker:  # not in a fork
            shutil.rmtree(folder, ignore_errors=True)

    return folder
