"""What bad input raises. Every message names the cause and, where there is one, the fix."""

import importlib
import importlib.util
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from neural_coherence._aliases import as_given


class CoherenceError(Exception):
    """The input cannot give an answer. The command prints the message and exits with 2."""

    def __str__(self) -> str:
        return as_given(super().__str__())


class CheckpointError(CoherenceError):
    """One checkpoint is unusable (half-written, empty, NaN). A sweep names it and goes on."""


class StoreError(CoherenceError):
    """A stored result cannot be read or written."""


class UndefinedRuleError(CoherenceError):
    """The rule needs something that this run did not record."""


class MissingExtraError(CoherenceError, ImportError):
    """An optional dependency is not installed. Guarding an import with `except ImportError` catches it."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Says which of several things an error is about. It keeps its type."""
    try:
        yield
    except CoherenceError as error:
        error.args = (f"In {subject}: " * bool(subject) + str(error),)
        raise


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the {extra} extra. Run: {_install_command(extra)}"
        ) from error


def _install_command(extra: str) -> str:
    """Names the extra's own packages, so it needs no checkout and asks no index for this project."""
    from importlib import metadata  # slow to import, and needed only here

    try:
        declared = [line.partition(";") for line in metadata.requires("neural-coherence") or ()]
    except metadata.PackageNotFoundError:  # imported straight from a checkout's src/
        declared = []
    packages = [name.strip() for name, _, marker in declared if re.search(f"extra == .{extra}.$", marker)]
    # The `pip` on the PATH may be another environment's, and one that uv made has none.
    python = shlex.quote(sys.executable) if sys.platform != "win32" else sys.executable
    has_pip = importlib.util.find_spec("pip") is not None
    installer = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    return " ".join([installer, *(f'"{package}"' for package in packages or [f".[{extra}]"])])
