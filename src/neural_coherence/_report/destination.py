"""Where a report may be written."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from neural_coherence._display.files import check_writable
from neural_coherence._errors import CoherenceError

SUFFIXES = (".html", ".htm")
OPENING = "<!doctype html>\n<!-- neural-coherence report -->"


def checked(given: str | PathLike[str], is_named: bool = True) -> Path:
    """The path, if a report can go there. Unless the user named it, only a report is replaced."""
    if not isinstance(given, str | PathLike):
        raise CoherenceError(f"A report's path must be a file name, not a {type(given).__name__}.")
    path = Path(given).expanduser()
    if path.suffix.lower() not in SUFFIXES:
        raise CoherenceError(f"A report is a web page, so its name must end in .html, and {path} does not.")
    check_writable(path)
    if not is_named and path.exists() and not _is_report(path):
        raise CoherenceError(f"{path} exists and is no report. Name the file to write with --out.")
    return path


def _is_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()
    return False
