"""What bad input raises. Every message names the cause and, where there is one, the fix."""

import importlib
from types import ModuleType


class CoherenceError(Exception):
    """The input cannot give an answer. The command prints the message and exits with 2."""


class CheckpointError(CoherenceError):
    """One checkpoint is unusable (half-written, empty, NaN). A sweep names it and goes on."""


class StoreError(CoherenceError):
    """A stored result cannot be read or written."""


class UndefinedRuleError(CoherenceError):
    """The rule needs something that this run did not record."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CoherenceError(
            f"This needs {error.name}, which is not installed. "
            f'In the neural-coherence checkout, run: pip install ".[{extra}]"'
        ) from error
