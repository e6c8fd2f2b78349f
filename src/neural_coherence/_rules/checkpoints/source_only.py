"""The rules that ignore the target: what people do today."""

from dataclasses import replace

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.rule import Head, Rule, Verdict


def by_source(run: Trajectories, head: Head = "reuse") -> Verdict:
    taken = "the last checkpoint" if run.source_score is None else "the best source score"
    return Verdict(run.oriented_score, f"took {taken}, and nothing from the target.", examples=0)


def _by_step(run: Trajectories, head: Head) -> Verdict:
    return by_source(replace(run, source_score=None))


def never(head: Head, has_outputs: bool) -> bool:
    return False


SOURCE_VALIDATION = Rule(by_source, reads_source_moments=never)
LAST = Rule(_by_step, reads_source_moments=never)
