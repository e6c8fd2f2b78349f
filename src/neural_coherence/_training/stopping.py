"""When a training has stopped improving on its pick."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from neural_coherence._errors import CoherenceError

Patience = int | Literal["auto"] | None

DEFAULT_PATIENCE = 6  # what "auto" means; benchmarks/checkpoints/stopping.py measures the trade


def checked_patience(patience: Patience) -> int | None:
    if patience == "auto":
        return DEFAULT_PATIENCE
    if patience is not None and (type(patience) is not int or patience < 1):
        raise CoherenceError(f"patience must be an integer of at least 1, 'auto' or None, not {patience!r}.")
    return patience


def waited(picks: Sequence[int]) -> int:
    """How many records have passed since the pick last moved later, given the pick after each.

    Later than ever before, that is: a pick that swings between two old steps is no progress.
    """
    return len(picks) - 1 - int(np.argmax(picks)) if picks else 0
