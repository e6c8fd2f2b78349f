"""The paper's rule, Eq. 3 to 5: stop where the layers' source and target trajectories part."""

from functools import partial

import numpy as np

from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._methods.windows import slopes, strongest
from neural_coherence._trajectories import Trajectories

CAUTION = "On the benchmark this rule picks worse checkpoints than source validation does."


def judge(run: Trajectories, head: Head, weighted: bool = True) -> Verdict:
    end = run.source_best
    stop, strength = float(run.steps[end]), np.zeros(len(run.layers))
    if end > 0:
        by_start = divergence(run)
        strength, starts = by_start.max(0), run.steps[by_start.argmax(0)]
        if strength.any() and weighted:
            stop = np.average(starts, weights=strength)  # Eq. 5
        elif strength.any():  # the ablation of Fig. 4: every layer has one vote
            stop = np.where(strength > 0, starts, stop).mean()
    return Verdict(-np.abs(run.steps - stop), strength, (CAUTION,))


def divergence(run: Trajectories) -> np.ndarray:
    """Eq. 4 from each step to source validation's pick: [t, layer]."""
    # An angle depends on the unit of time, so take the usual gap between checkpoints as 1.
    time = run.steps[: run.source_best + 1] / np.median(np.diff(run.steps))

    def angle(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """As the text says, only opposite slopes count."""
        ours, theirs = slopes(time, source), slopes(time, target)
        angles: np.ndarray = (ours * theirs < 0) * np.abs(np.arctan(ours) - np.arctan(theirs))
        return angles

    weighted: np.ndarray = strongest(run, angle) * (time[-1] - time[:-1])[:, None]
    return weighted


WEIGHTED = Rule(judge)
UNWEIGHTED = Rule(partial(judge, weighted=False))
