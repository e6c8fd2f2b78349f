"""Which stored numbers a sweep may use again.

A reading's key is SETUP/MODEL/WEIGHTS. The first and the last are digests. No digest of a model's code
sees every edit, so MODEL is a random name. A sweep inherits it only if it measures a stored checkpoint
once more, the witness, and gets the stored numbers.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from neural_coherence._checkpoints import Checkpoint
from neural_coherence._errors import CheckpointError
from neural_coherence._results.diagnosis import DIAGNOSIS
from neural_coherence._results.entries import Arrays
from neural_coherence._results.store import Store
from neural_coherence._results.trajectories import WEIGHTS
from neural_coherence._sweep.reader import Reading

Measure = Callable[[Sequence[Checkpoint]], Iterable[Reading | CheckpointError]]
ROUNDING = 1e-4  # as a share of the largest value in a row


def reusable(
    store: Store, setup: str, checkpoints: Sequence[Checkpoint], measure: Measure
) -> tuple[str, set[str]]:
    """The prefix of this sweep's keys, and the weights that have a reading under it."""
    keys = store.keys()

    @cache
    def witness() -> Reading | None:
        """The newest, since an edit may do nothing to a model that is barely trained."""
        steps = {entry.step for entry in store.listed()}
        readings = (one for old in checkpoints[::-1] if old.step in steps for one in measure([old]))
        return next((one for one in readings if isinstance(one, Reading)), None)

    def has_witnessed(stored: Arrays) -> bool:
        return (one := witness()) is not None and np.array_equal(one.arrays[WEIGHTS], stored.get(WEIGHTS, ()))

    store.check_same_run([one.location for one in checkpoints], has_witnessed)
    for prefix in sorted({key.rpartition("/")[0] + "/" for key in keys if key.startswith(f"{setup}/")}):
        one = witness()
        if one and prefix + one.key in keys and _agree(one.arrays, store.reading(prefix + one.key)):
            return prefix, {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}
    return f"{setup}/{uuid.uuid4().hex[:12]}/", set()


def _agree(measured: Arrays, stored: Arrays) -> bool:
    def is_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
        ours, theirs = np.atleast_1d(ours.astype(float), theirs)
        scale = np.abs(ours).max(-1, keepdims=True, initial=0)
        return ours.shape == theirs.shape and bool((np.abs(ours - theirs) <= ROUNDING * scale).all())

    stored = {name: array for name, array in stored.items() if not name.startswith(DIAGNOSIS)}
    # The groups' arrays follow from the same activations, and are differences that rounding may swamp.
    close = (is_close(measured[name], stored[name]) for name in measured if "/group_" not in name)
    return measured.keys() == stored.keys() and all(close)
