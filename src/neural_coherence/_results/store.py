"""The stored result: one SQLite file, written a checkpoint at a time. It holds no pickle.

`readings` keeps each checkpoint's arrays under a digest of the weights, examples and settings behind
them, so that numbers are reused only for the same computation. `header` and `checkpoints` say which
readings make up the current result.
"""

import errno
import json
import os
import re
import sqlite3
import sys
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash

from neural_coherence._errors import StoreError
from neural_coherence._results.entries import Arrays, Entry, ExampleInfo, Header, Origin
from neural_coherence._results.notes import Kind, Note

VERSION = 2
APPLICATION_ID = int.from_bytes(b"ncoh")
TABLES = {
    "header": "writer TEXT, json TEXT, checksum TEXT",
    "checkpoints": "position INTEGER PRIMARY KEY, json TEXT, checksum TEXT",
    "readings": "key TEXT PRIMARY KEY, arrays BLOB, checksum TEXT",
}
# SQLite's complaints about the surroundings. Any other is about the file's content.
_SURROUNDINGS = ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "READONLY")


class UnusableFileError(StoreError):
    """The file is damaged, of a newer format, or no result at all: trying again will not help."""


class Store:
    """A result open for writing. Each `write` is one transaction: it is stored whole or not at all."""

    def __init__(self, path: Path) -> None:
        self._path, self._writer, self._written = path.expanduser(), uuid.uuid4().hex, 0

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """Opened late, so that a sweep which fails before its first checkpoint leaves no file."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = _connect(self._path, "rwc")
        try:
            database.execute("PRAGMA schema_version")  # rolls back what a killed writer began
            _check_format(database, self._path) if self._path.stat().st_size else _create(database)
        except BaseException:
            database.close()
            raise
        return database

    def close(self) -> None:
        if "_database" in vars(self):
            vars(self).pop("_database").close()

    def check_same_run(self, paths: Iterable[str | None], is_known: Callable[[Arrays], bool]) -> None:
        """Refuse to replace another run's result. One that has moved `is_known` by one of its readings."""
        theirs = self.listed()
        homes = {home_of(one.path) for one in theirs if one.path}
        if not theirs or not homes.isdisjoint(map(home_of, filter(None, paths))):
            return
        if not any(is_known(self.reading(str(one.key))) for one in theirs):
            where = f", {min(homes)}" if homes else ""
            raise StoreError(
                f"{self._path} holds the result of another run{where}. Choose another file, or delete it."
            )

    def keys(self) -> set[str]:
        with _explained(self._path, "read"):
            if not self._path.exists():
                return set()
            _check_structure(self._database)
            return {key for (key,) in self._database.execute("SELECT key FROM readings")}

    def listed(self) -> list[Entry]:
        """The checkpoints of the result that the file holds now, without their numbers."""
        with _explained(self._path, "read"):
            return _listed(self._database) if self._path.exists() else []

    def reading(self, key: str) -> Arrays:
        with _explained(self._path, "read"):
            return _reading(self._database, key)

    def write(self, header: Header, entries: Sequence[Entry], known: Container[str | None] = ()) -> None:
        """Make `entries` the result. They extend those of this store's previous call.

        Readings under the `known` keys are taken to be in the file already.
        """
        with _explained(self._path, "write"), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            database.execute(f"PRAGMA user_version = {VERSION}")
            # If another process wrote in between, its list must not be continued with ours.
            is_ours = database.execute("SELECT writer FROM header").fetchall() == [(self._writer,)]
            start = self._written if is_ours else 0
            database.execute("DELETE FROM header")
            fields = asdict(header) | {"notes": [[note.kind, note] for note in header.notes]}
            database.execute("INSERT INTO header VALUES (?, ?, ?)", (self._writer, *_json(fields)))
            database.execute("DELETE FROM checkpoints WHERE position >= ?", (start,))
            for position, entry in enumerate(entries[start:], start):
                key = entry.key if entry.key in known else self._keep(entry)
                listed = _json([entry.step, entry.path, entry.score, key, entry.stamp])
                database.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (position, *listed))
        self._written = len(entries)

    def amend(self, key: str, arrays: Arrays) -> None:
        """Add to a stored reading."""
        with _explained(self._path, "write"), self._database as database:
            self._keep(Entry(0, None, None, _reading(database, key) | arrays, key))

    def _keep(self, entry: Entry) -> str:
        blob = packed(entry.arrays)
        checksum = xxhash.xxh3_128_hexdigest(blob)
        row = entry.key or checksum, blob, checksum
        is_kept = "SELECT 1 FROM readings WHERE key = ? AND arrays = ? AND checksum = ?"
        if not self._database.execute(is_kept, row).fetchone():
            self._database.execute("INSERT OR REPLACE INTO readings VALUES (?, ?, ?)", row)
        return row[0]


class Cache(Store):
    """A store that the user never chose. Where it cannot be read or written, a sweep goes on without it."""

    _is_writable = True

    def keys(self) -> set[str]:
        with suppress(StoreError):
            try:
                return super().keys()
            except UnusableFileError:
                self.discard()
        return set()

    def check_same_run(self, paths: Iterable[str | None], is_known: Callable[[Arrays], bool]) -> None:
        """Its name is that of the run."""

    def write(self, header: Header, entries: Sequence[Entry], known: Container[str | None] = ()) -> None:
        try:
            if self._is_writable:
                super().write(header, entries, known)
        except StoreError:
            self._is_writable = False

    def amend(self, key: str, arrays: Arrays) -> None:
        with suppress(StoreError):
            super().amend(key, arrays)

    def discard(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()


@contextmanager
def opened(path: Path) -> Iterator[tuple[Header, Iterator[Entry], int]]:
    """A result's header, its entries and their number. Each entry is read when it is asked for."""
    path = path.expanduser()
    if not path.is_file():
        raise StoreError(f"There is no stored result at {path}. `ncoh measure` writes one.")
    # Not read-only: after a writer was killed, opening the file rolls its last transaction back.
    with _explained(path, "read"), closing(_connect(path, "rw")) as database:
        database.execute("BEGIN")  # one consistent view, even while a sweep writes
        _check_format(database, path)
        _check_structure(database)
        headers = database.execute("SELECT json, checksum FROM header").fetchall()
        if not headers:
            raise StoreError(f"{path} holds no checkpoint yet. Run the measurement again.")
        listed = _listed(database)
        entries = (replace(one, arrays=_reading(database, str(one.key))) for one in listed)
        yield _header(json.loads(_verified(*headers[0]))), entries, len(listed)


def packed(reading: Arrays) -> bytes:
    # safetensors writes wrong values for an array that is not contiguous.
    return safetensors.numpy.save({name: np.array(array, order="C") for name, array in reading.items()})


def make_folder(folder: Path) -> None:
    """For results that are yet to come. Raises now if they could not be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StoreError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another.") from error


def home_of(path: str) -> str:
    """The folder, or the hub repository, that holds a checkpoint."""
    if re.fullmatch(r"hf://[^/@]+/[^/@]+(@.*)?", path):
        return path.partition("@")[0]
    return path.rpartition("/")[0] if "://" in path else str(Path(path).parent)


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}&nolock={int(_lacks_locks(path))}"
    return sqlite3.connect(address, uri=True, timeout=60)


def _lacks_locks(path: Path) -> bool:
    """As Lustre and NFS often do. SQLite would take that for a lock that someone holds."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        # Not the file itself where we may be writing it: closing it would drop this process's locks.
        with TemporaryFile(dir=path.parent) if os.access(path.parent, os.W_OK) else path.open("rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
    return False


def _header(fields: dict[str, Any]) -> Header:
    """Format 1 had no kinds of notes."""
    notes = ((Kind.OTHER, one) if isinstance(one, str) else one for one in fields["notes"])
    fields["notes"] = [Note(Kind(kind), text) for kind, text in notes]
    fields["source"], fields["origin"] = ExampleInfo(**fields["source"]), Origin(**fields["origin"])
    fields["targets"] = {name: ExampleInfo(**one) for name, one in fields["targets"].items()}
    return Header(**fields)


def _listed(database: sqlite3.Connection) -> list[Entry]:
    listed = database.execute("SELECT json, checksum FROM checkpoints ORDER BY position").fetchall()
    rows = (json.loads(_verified(*row)) for row in listed)
    return [Entry(step, path, score, {}, *rest) for step, path, score, *rest in rows]


def _create(database: sqlite3.Connection) -> None:
    tables = "".join(f"CREATE TABLE IF NOT EXISTS {name} ({columns});" for name, columns in TABLES.items())
    database.executescript(
        f"PRAGMA page_size = 16384; BEGIN IMMEDIATE; {tables}"
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT;"
    )


def _check_structure(database: sqlite3.Connection) -> None:
    """Checksums guard each row; this guards against rows that are lost or found under another's key."""
    if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("its structure is broken")


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise sqlite3.DatabaseError("it is not a neural-coherence result")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise UnusableFileError(
            f"{path} has format version {version}, newer than this release's {VERSION}. "
            "Upgrade neural-coherence to read it."
        )
    # A view or a trigger would run SQL from the file.
    found = database.execute("SELECT type, name FROM sqlite_master WHERE type != 'index'").fetchall()
    if set(found) != {("table", name) for name in TABLES}:
        raise sqlite3.DatabaseError("its tables are not those of a result")


def _reading(database: sqlite3.Connection, key: str) -> Arrays:
    row = database.execute("SELECT arrays, checksum FROM readings WHERE key = ?", (key,)).fetchone()
    if row is None:
        raise sqlite3.DatabaseError("a checkpoint's numbers are missing")
    return safetensors.numpy.load(_verified(*row))


def _json(value: object) -> tuple[str, str]:
    text = json.dumps(value)
    return text, xxhash.xxh3_128_hexdigest(text.encode())


def _verified(content: Any, checksum: str) -> Any:
    if xxhash.xxh3_128_hexdigest(content.encode() if isinstance(content, str) else content) != checksum:
        raise sqlite3.DatabaseError("a checksum does not match")
    return content


@contextmanager
def _explained(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if isinstance(error, OSError) or code.startswith(_SURROUNDINGS):
            advice = " Free some space or choose another place; what was stored is kept."
            raise StoreError(f"Cannot {action} {path}: {error}.{advice * (action == 'write')}") from error
        raise UnusableFileError(
            f"{path} is damaged, or is no stored result ({error}). Measure again, into another file."
        ) from error
