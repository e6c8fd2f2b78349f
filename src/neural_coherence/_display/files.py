"""A file that is written whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from neural_coherence._errors import CoherenceError


def check_writable(path: Path) -> None:
    """Raise now what `write_whole` would raise after the work is done. Nothing is left behind."""
    with _explained(path):
        if path.exists() and not path.is_file():
            raise CoherenceError(f"{path} is not a file. Name the file to write.")
        TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()


def write_whole(path: Path, text: str) -> None:
    check_writable(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(text.encode())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CoherenceError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
