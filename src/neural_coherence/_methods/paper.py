"""The paper's rule, Eq. 3 to 5: stop where the layers' source and target trajectories part."""

from functools import partial

import numpy as np

from neural_coherence._methods.rule import Head, Rule, Verdict
from neural_coherence._methods.windows import slopes
from neural_coherence._trajectories import Trajectories

CAUTION = "On the benchmark this rule picks worse checkpoints than source validation does."


def judge(run: Trajectories, head: Head, weighted: bool = True) -> Verdict:
    end = run.source_best
    stop, strength = float(run.steps[end]), np.zeros(len(run.layers))
    if end > 0:
        by_start = _divergence(run, end).max(-1)
        strength, starts = by_start.max(0), run.steps[by_start.argmax(0)]
        if strength.any() and weighted:
            stop = np.average(starts, weights=strength)  # Eq. 5
        elif strength.any():  # the ablation of Fig. 4: every layer has one vote
            stop = np.where(strength > 0, starts, stop).mean()
    return Verdict(-np.abs(run.steps - stop), strength, (CAUTION,))


def _divergence(run: Trajectories, end: int) -> np.ndarray:
    """Eq. 4 on [t, end]: [t, layer, moment]. As the text says, only opposite slopes count."""
    # An angle depends on the unit of time, so take the usual gap between checkpoints as 1.
    time = run.steps[: end + 1] / np.median(np.diff(run.steps))
    source, target = slopes(time, run.source[: end + 1]), slopes(time, run.target[: end + 1])
    angle = np.abs(np.arctan(source) - np.arctan(target))
    divergence: np.ndarray = (source * target < 0) * angle * (time[-1] - time[:-1])[:, None, None]
    return divergence


WEIGHTED = Rule(judge)
UNWEIGHTED = Rule(partial(judge, weighted=False))
