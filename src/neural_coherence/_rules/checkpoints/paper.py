"""The paper's rule, Eq. 3 to 5: stop where the layers' source and target trajectories part."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.explaining import default_in_words
from neural_coherence._rules.rule import Head, Rule, Verdict
from neural_coherence._rules.windows import slopes

CAUTION = Note(
    Kind.POOR_RULE, "On the benchmark this rule picks worse checkpoints than source validation does."
)


def judge(run: Trajectories, head: Head, weighted: bool = True) -> Verdict:
    stop, strength, parts = float(run.steps[run.source_best]), np.zeros(len(run.layers)), {}
    if run.source_best > 0:
        by_start = parts["divergence"] = divergence(run)
        strength, starts = by_start.max(0), run.steps[by_start.argmax(0)]
        if strength.any() and weighted:
            stop = np.average(starts, weights=strength)  # Eq. 5
        elif strength.any():  # the ablation of Fig. 4: every layer has one vote
            stop = np.where(strength > 0, starts, stop).mean()
    goes_by = "the step at which source and target part ways, averaged over the layers"
    goes_by += " by how far they do" * weighted
    return replace(by_divergence(run, -np.abs(run.steps - stop), strength, goes_by), parts=parts)


def divergence(run: Trajectories) -> np.ndarray:
    """Eq. 4 from each step to source validation's pick: [t, layer]."""
    # An angle depends on the unit of time, so take the usual gap between checkpoints as 1.
    time = run.steps[: run.source_best + 1] / np.median(np.diff(run.steps))

    def angle(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """As the text says, only opposite slopes count."""
        ours, theirs = slopes(time, source), slopes(time, target)
        return np.asarray((ours * theirs < 0) * np.abs(np.arctan(ours) - np.arctan(theirs)))

    return np.asarray(strongest(run, angle) * (time[-1] - time[:-1])[:, None])


def strongest(run: Trajectories, divergence: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """[t, layer]: the largest `divergence(source, target)` of any moment, up to source validation's pick."""
    source, target = (np.moveaxis(one[: run.source_best + 1], -1, 0) for one in (run.source, run.target))
    return np.asarray(np.max(list(map(divergence, source, target)), 0))


def by_divergence(run: Trajectories, scores: np.ndarray, layers: np.ndarray, goes_by: str) -> Verdict:
    explanation = f"goes by {goes_by}, and looks no later than {default_in_words(run)}."
    return Verdict(scores, explanation, layer_weights=layers, layers_decided=True, warnings=(CAUTION,))


WEIGHTED = Rule(judge)
UNWEIGHTED = Rule(partial(judge, weighted=False))
