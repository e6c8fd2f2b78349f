"""The stored result: one SQLite file, written a checkpoint at a time. It holds no pickle.

`readings` keeps each checkpoint's arrays under a digest of the weights, examples and settings behind
them, so that numbers are reused only for the same computation. `header` and `checkpoints` say which
readings make up the current result.
"""

import json
import sqlite3
import uuid
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash

from neural_coherence._errors import StoreError

Arrays = dict[str, np.ndarray]

VERSION = 1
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


@dataclass(frozen=True)
class ExampleSet:
    count: int | None
    labels: list[int] | None = None
    labels_are_outputs: bool = False


@dataclass(frozen=True)
class Origin:
    """How the checkpoints were opened, so that averaging can open them the same way."""

    ema: bool = False
    hub: str | None = None  # the series, if the checkpoints are hub revisions


@dataclass(frozen=True)
class Header:
    """What all checkpoints of a result have in common."""

    layers: Sequence[str]
    source: ExampleSet
    targets: dict[str, ExampleSet]
    higher_is_better: bool = True
    metric: str | None = None
    notes: Sequence[str] = ()  # what was assumed
    skipped: Sequence[str] = ()  # files that are no checkpoints of their own
    left_out: Sequence[str] = ()  # checkpoints that could not be used
    expected: int | None = None  # how many checkpoints there are, while the sweep is unfinished
    origin: Origin = Origin()
    precision: str | None = None  # of the forward pass; unknown for moments from elsewhere


@dataclass(frozen=True)
class Entry:
    """One checkpoint."""

    step: int
    path: str | None
    score: float | None
    arrays: Arrays
    key: str | None = None


class Store:
    """A result open for writing. Each `write` is one transaction: it is stored whole or not at all."""

    def __init__(self, path: Path) -> None:
        self._path, self._writer, self._written = path.expanduser(), uuid.uuid4().hex, 0

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """Opened late, so that a sweep which fails before its first checkpoint leaves no file."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=60)
        try:
            database.execute("PRAGMA schema_version")  # rolls back what a killed writer began
            _check_format(database, self._path) if self._path.stat().st_size else _create(database)
        except BaseException:
            database.close()
            raise
        return database

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()

    def keys(self) -> set[str]:
        with _explained(self._path, "read"):
            if not self._path.exists():
                return set()
            _check_structure(self._database)
            return {key for (key,) in self._database.execute("SELECT key FROM readings")}

    def reading(self, key: str) -> Arrays:
        with _explained(self._path, "read"):
            return _reading(self._database, key)

    def write(self, header: Header, entries: Sequence[Entry], known: Container[str | None] = ()) -> None:
        """Make `entries` the result. They extend those of this store's previous call.

        Readings under the `known` keys are taken to be in the file already.
        """
        with _explained(self._path, "write"), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            # If another process wrote in between, its list must not be continued with ours.
            is_ours = database.execute("SELECT writer FROM header").fetchall() == [(self._writer,)]
            start = self._written if is_ours else 0
            database.execute("DELETE FROM header")
            database.execute("INSERT INTO header VALUES (?, ?, ?)", (self._writer, *_json(asdict(header))))
            database.execute("DELETE FROM checkpoints WHERE position >= ?", (start,))
            for position, entry in enumerate(entries[start:], start):
                key = entry.key if entry.key in known else self._keep(entry)
                listed = _json([entry.step, entry.path, entry.score, key])
                database.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (position, *listed))
        self._written = len(entries)

    def _keep(self, entry: Entry) -> str:
        # safetensors writes wrong values for an array that is not contiguous.
        blob = safetensors.numpy.save({name: np.array(a, order="C") for name, a in entry.arrays.items()})
        checksum = xxhash.xxh3_128_hexdigest(blob)
        row = entry.key or checksum, blob, checksum
        is_kept = "SELECT 1 FROM readings WHERE key = ? AND arrays = ? AND checksum = ?"
        if not self._database.execute(is_kept, row).fetchone():
            self._database.execute("INSERT OR REPLACE INTO readings VALUES (?, ?, ?)", row)
        return row[0]


def read(path: Path) -> tuple[Header, list[Entry]]:
    path = path.expanduser()
    if not path.is_file():
        raise StoreError(f"There is no stored result at {path}. `ncoh measure` writes one.")
    # Not read-only: after a writer was killed, opening the file rolls its last transaction back.
    address = f"{path.absolute().as_uri()}?mode=rw"
    with _explained(path, "read"), closing(sqlite3.connect(address, uri=True, timeout=60)) as database:
        database.execute("BEGIN")  # one consistent view, even while a sweep writes
        _check_format(database, path)
        _check_structure(database)
        headers = database.execute("SELECT json, checksum FROM header").fetchall()
        if not headers:
            raise StoreError(f"{path} holds no checkpoint yet. Run the measurement again.")
        listed = database.execute("SELECT json, checksum FROM checkpoints ORDER BY position").fetchall()
        rows = [json.loads(_verified(*row)) for row in listed]
        entries = [Entry(step, file, score, _reading(database, key), key) for step, file, score, key in rows]
        fields = json.loads(_verified(*headers[0]))
        fields["source"], fields["origin"] = ExampleSet(**fields["source"]), Origin(**fields["origin"])
        fields["targets"] = {name: ExampleSet(**one) for name, one in fields["targets"].items()}
        return Header(**fields), entries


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
