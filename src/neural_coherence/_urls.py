"""Places at fsspec URLs, behind as much of `pathlib.Path` as reading needs.

What cannot be reached raises `TransferError`. That is no `OSError`, so that no code which goes on without
a missing or damaged file goes on without one that the network withheld.
"""

import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeVar, cast
from urllib.parse import unquote

from neural_coherence._errors import CoherenceError, MissingExtraError, require

PAUSES = (0.5, 2.0, 6.0)  # seconds before each further try
BUFFER_BYTES, REQUEST_BYTES = 256 << 10, 64 << 20

T = TypeVar("T")
_Info = dict[str, Any]
_URL = re.compile(
    r"(?P<scheme>[a-z][\w+]+)://"
    # A password may hold a slash. A lone name is a token on the web, and elsewhere part of the address.
    r"(?P<login>[^/@:]*:(?!\d+/)[^@]*@(?:[^/]*@)?|(?:(?<=http://)|(?<=https://))[^/@]*@)?"
    r"(?P<rest>.*?)(?P<query>\?[\w-]+=.*)?",
    re.DOTALL,
)
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "modify", "created")


class TransferError(CoherenceError):
    """A URL cannot be read or written, even after several tries."""


class Stat(NamedTuple):
    st_size: int
    version: str | None  # changes with the content, where the service says so


@dataclass
class _Host:
    """What must not be in a URL's text, and what has been seen there."""

    login: str = ""
    queries: dict[str, str] = field(default_factory=dict)  # by each URL that the user gave
    listings: dict[str, dict[str, _Info]] = field(default_factory=dict)


_HOSTS: dict[tuple[str, ...], _Host] = {}


def is_url(given: object) -> bool:
    return isinstance(given, str | Url) and bool(re.match(r"([\w+]+::)*[a-z][\w+]+://", str(given)))


def url_of(path: object) -> "Url | None":
    """`as_path` passes a `Url` off as a `Path`. This is for the few places that have to tell them apart."""
    return path if isinstance(path, Url) else None


def as_path(given: str | os.PathLike[str]) -> Path:
    """What the user named. A URL's credentials are remembered, and are no part of its text."""
    if isinstance(given, Url):
        return cast(Path, given)
    if not is_url(given) or str(given).startswith("file://"):
        return Path(os.fspath(given).removeprefix("file://")).expanduser()
    parts = _URL.fullmatch(str(given))
    if not parts or re.search(r"::[\w+]+://", parts["rest"]):
        raise CoherenceError("URLs that are chained with :: cannot be used. Pass the plain URL.")
    rest = parts["rest"]
    url = Url(parts["scheme"] + ("::" if rest.startswith("/") else ":"), rest.lstrip("/"))
    host = url.host
    host.login = parts["login"] or host.login
    host.queries[str(url)] = parts["query"] or url.query or ""
    host.listings.clear()  # a trainer may have written since
    return cast(Path, url)


class Url(PurePosixPath):
    """Its first part is the scheme: `s3:`, or `hdfs::` for `hdfs:///`, which has no host."""

    def __str__(self) -> str:
        return re.sub(r"^(\w[\w+]+):(:?)(/|$)", lambda m: f"{m[1]}://{'/' * len(m[2])}", super().__str__())

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker needs the credentials too."""
        return (as_path, (self._address(self.host.login),)) if is_url(self) else (Url, self.parts)

    @property
    def host(self) -> _Host:
        return _HOSTS.setdefault(self.parts[:2], _Host())

    @property
    def scheme(self) -> str:
        return self.parts[0].rstrip(":")

    def absolute(self) -> "Url":
        return self

    resolve = expanduser = absolute

    def is_symlink(self) -> bool:
        return False

    def exists(self) -> bool:
        return bool(self._info())

    def is_dir(self) -> bool:
        return self._info().get("type") == "directory"

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def stat(self, fresh: bool = False) -> Stat:
        if not (info := self.call(_info_of) if fresh else self._info()):
            raise FileNotFoundError(2, "No such file or directory", str(self))
        if info.get("size") is None:
            raise TransferError(f"Cannot read {self}: the server does not tell its size. Download it first.")
        return Stat(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None))

    def iterdir(self) -> Iterator["Url"]:
        if (listing := self.host.listings.get(str(self))) is None:
            listing = {}
            with suppress(FileNotFoundError):
                listing = self.call(_listing_of)
            self.host.listings[str(self)] = listing
        return (self / name for name in listing)

    def glob(self, pattern: str) -> Iterator["Url"]:
        first, _, rest = pattern.partition("/")
        for child in self.iterdir() if self.is_dir() else ():
            if fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def open(self, mode: str = "r", encoding: str | None = None) -> IO[Any]:
        file = io.BufferedReader(Ranges(self), BUFFER_BYTES)
        return file if mode == "rb" else io.TextIOWrapper(file, encoding)

    def read_bytes(self) -> bytes:
        return self.call(lambda files, path: bytes(files.cat_file(path)))

    def call(self, work: Callable[[Any, str], T], action: str = "read") -> T:
        """`work(file system, path)`, tried again unless it raises because there is no such file."""
        for pause in (*PAUSES, None):
            try:
                files, path = self._file_system()
                files.invalidate_cache()
                return work(files, path)
            except CoherenceError:
                raise
            except Exception as error:  # each service's client has errors of its own
                if action == "read" and self._is_missing(error):
                    raise FileNotFoundError(2, "No such file or directory", str(self)) from None
                reason = self._without_secrets(" ".join(str(error).split()))[:300] or type(error).__name__
                if pause is None or isinstance(error, PermissionError):
                    break
                time.sleep(pause)
        # Not chained to the client's error, whose text may hold the credentials.
        raise TransferError(f"Cannot {action} {self}: {reason.rstrip('.')}.")

    def _info(self) -> _Info:
        """Empty if there is nothing. A folder that was listed answers for all that is in it."""
        if len(self.parts) < 2:
            return {}
        if self.host.listings.get(str(self)):
            return {"type": "directory"}
        if (listing := self.host.listings.get(str(self.parent))) is not None:
            return listing.get(self.name, {})
        with suppress(FileNotFoundError):
            return self.call(_info_of)
        return {}

    def _file_system(self) -> tuple[Any, str]:
        login, options = self.host.login, {}
        if self.scheme in ("s3", "s3a"):
            require("s3fs", "s3")
            if login:  # s3fs does not look for it in the URL
                key, _, secret = map(unquote, login[:-1].partition(":"))
                login, options = "", {"key": key, "secret": secret}
        fsspec = require("fsspec", "s3")
        try:
            fsspec.get_filesystem_class(self.scheme)
        except ImportError as error:  # its text names the package
            raise MissingExtraError(f"Cannot open {self}: {error}.") from None
        except ValueError:
            raise CoherenceError(f"Cannot open {self}: fsspec knows no {self.scheme}:// URLs.") from None
        files, path = fsspec.url_to_fs(self._address(login), **options)
        return files, path

    def _address(self, login: str) -> str:
        return str(self).replace("://", f"://{login}", 1) + (self.query or "")

    @property
    def query(self) -> str | None:
        """That of the given URL in which this lies. None outside all of them."""
        places = map(str, (self, *self.parents))
        return next((self.host.queries[place] for place in places if place in self.host.queries), None)

    def _is_missing(self, error: Exception) -> bool:
        cause = error.__cause__ or error
        status = getattr(cause, "status", None)
        if isinstance(error, PermissionError | ValueError) or status in (400, 401, 403):
            return self.query is None  # what lies around the user's URL may be none of our business
        if self.scheme.startswith("http") and cause is not error:  # fsspec calls any failure "not found"
            return status in (404, 410)
        return isinstance(error, FileNotFoundError)

    def _without_secrets(self, text: str) -> str:
        login = self.host.login[:-1]
        for secret in filter(None, (login, login.partition(":")[2])):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return re.sub(r"\?[\w-]+=[^\s']*", "", text)


class Ranges(io.RawIOBase):
    """A file of which only the bytes that are read are fetched."""

    def __init__(self, url: Url) -> None:
        self.url, self.stat = url, url.stat(fresh=True)
        self._position, self._whole = 0, b""

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := (0, self._position, self.stat.st_size)[whence] + offset) < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, size = self._position, self.stat.st_size
        stop = min(size, start + min(len(buffer), REQUEST_BYTES))

        def fetch(files: Any, path: str) -> bytes:
            data: bytes = self._whole or files.cat_file(path, start=start, end=stop)
            if len(data) == size:  # as a plain web server sends it, whatever was asked for
                self._whole, data = data, data[start:stop]
            if len(data) != stop - start:
                raise EOFError("a part of it did not arrive, or it was overwritten")
            return data

        if start >= stop:
            return 0
        memoryview(buffer)[: stop - start] = self.url.call(fetch)
        self._position = stop
        return stop - start

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(min(self.stat.st_size, REQUEST_BYTES)), b""))


def _info_of(files: Any, path: str) -> _Info:
    return dict(files.info(path))


def _listing_of(files: Any, path: str) -> dict[str, _Info]:
    """Some tools mark a folder by an empty object of the folder's own name."""
    inside = (info for info in files.ls(path, detail=True) if info["name"].strip("/") != path.strip("/"))
    named = {info["name"].rstrip("/").rpartition("/")[2]: info for info in inside}
    return {name: info for name, info in named.items() if name.strip(".")}
