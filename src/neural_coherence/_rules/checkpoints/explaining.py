"""The words and the arithmetic that the rules for a run share."""

import numpy as np

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.rule import Verdict


def default_in_words(run: Trajectories) -> str:
    return "the last checkpoint" if run.source_score is None else "source validation's pick"


def prior_in_words(run: Trajectories, is_smoothed: bool = False) -> str:
    if run.source_score is None:
        return "a preference for later checkpoints"
    return "the source score" + "'s trend" * is_smoothed


def corrected(
    run: Trajectories, source: np.ndarray, target: np.ndarray, goes_by: str, is_smoothed: bool = False
) -> Verdict:
    """The verdict of a rule whose score is the sum of what the source and the target say."""
    scores, usual = source + target, run.source_best
    pick, prior = scores.argmax(), prior_in_words(run, is_smoothed)
    parts = {"source": source - source[usual], "target": target - target[usual]}

    def stance(part: str, name: str) -> str:
        points = parts[part][pick]
        return f"counts {'for' if points > 0 else 'against'} {name} ({points:+.2g})" if points else "is even"

    outcome = f"No other checkpoint gains enough on the target to displace {default_in_words(run)}."
    if scores[pick] > scores[usual]:
        sides = f"the target {stance('target', 'this one')} and {prior} {stance('source', 'it')}"
        outcome = f"Compared with {default_in_words(run)}, {sides}."
    return Verdict(scores, f"starts from {prior} and corrects it by {goes_by}. {outcome}", parts=parts)
