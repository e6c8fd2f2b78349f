"""Whether a target is like any candidate at all, by the measure of the candidates' own examples."""

from collections.abc import Iterable, Sequence

import numpy as np

FAR = 2.0
RIDGE = 0.3  # as a share of the examples' variance
OWN = 0.9  # the quantile of a candidate's own misfits that stands for them
VIEWS = 0.8  # noise stands out in some layers only, so this quantile of them speaks for all
TINY = 1e-9


def remoteness(views: Iterable[tuple[Sequence[np.ndarray], np.ndarray]]) -> np.ndarray:
    """[candidate]: the target's misfit, where 1 is that of the most varied candidate's own examples.

    A view, such as a layer, has [example, width] of each candidate and of the target.
    """
    ratios = []
    for candidates, target in views:
        own, theirs = np.transpose([_misfits(one, target) for one in candidates])
        ratios.append(theirs / (own.max() + TINY))
    return np.asarray(np.quantile(ratios, VIEWS, 0))


def _misfits(own: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """How much of an example no combination of the `own` explains: of a left-out one, and of the target's.

    Ridge regression gives the first in closed form.
    """
    centre = own.mean(0, dtype=float)
    own, target = own - centre, target - centre
    # Added to every product, this lets the centre move too, so that a left-out example has no part in it.
    variance = np.square(own).sum(1).mean() + TINY
    inverse = np.linalg.inv(own @ own.T + variance * (1 + RIDGE * np.eye(len(own))))
    shared = target @ own.T + variance
    left = np.square(target).sum(1) + variance - (shared @ inverse * shared).sum(1)
    return float(np.quantile(1 / inverse.diagonal() - RIDGE * variance, OWN)), float(np.median(left))
