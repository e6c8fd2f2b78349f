"""Where a report may be written."""

from os import PathLike
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from neural_coherence._errors import CoherenceError
from neural_coherence._files import check_writable, starts_with
from neural_coherence._urls import as_path

SUFFIXES = (".html", ".htm")
OPENING = "<!doctype html>\n<!-- neural-coherence report -->"


def checked(given: str | PathLike[str], run: str | None = None) -> Path:
    """The path, if a report can go there. Only a report is replaced and, given a `run`, only one on that."""
    if not isinstance(given, str | PathLike):
        raise CoherenceError(f"A report's path must be a file name, not a {type(given).__name__}.")
    path = as_path(given)
    if path.suffix.lower() not in SUFFIXES:
        raise CoherenceError(f"A report is a web page, so its name must end in .html, and {path} does not.")
    check_writable(path)
    if path.exists() and not starts_with(path, OPENING):
        raise CoherenceError(f"{path} exists and is no report. Choose another name, or delete it.")
    if path.exists() and run and not starts_with(path, opening(run)):
        raise CoherenceError(f"{path} may be the report of another run. Name the file to write with --out.")
    return path


def opening(run: str | None) -> str:
    """A page's first lines. `run` is any text that tells its run from others."""
    return OPENING + (f"<!-- {xxh3_64_hexdigest(ascii(run).encode())} -->" if run else "")
