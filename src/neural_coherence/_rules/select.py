"""`select_checkpoint`, for one run or several."""

from collections.abc import Mapping
from typing import overload

from neural_coherence._errors import CoherenceError
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection, candidates_of
from neural_coherence._rules.rule import Head, defined, rule_named
from neural_coherence._rules.runs.selection import RunSelection, select_among


@overload
def select_checkpoint(
    run: Trajectories, method: str = ..., *, target: str | None = ..., head: Head = ...
) -> Selection: ...
@overload
def select_checkpoint(
    run: Mapping[str, Trajectories], method: str = ..., *, target: str | None = ..., head: Head = ...
) -> RunSelection: ...
def select_checkpoint(
    run: Trajectories | Mapping[str, Trajectories],
    method: str = "auto",
    *,
    target: str | None = None,
    head: Head = "reuse",
) -> Selection | RunSelection:
    """Pick the checkpoint that should do best on the target.

    Args:
        run: From `measure`, `Recorder.trajectories`, `load` or `Trajectories.from_moments`. Or a dict of
            several by name, measured on the same examples in the same order.
        method: The rule. An unknown name's error lists them all.
        target: Which target, if the run has several.
        head: "reuse" if the model ships as it is, "new" if a new head will be trained on its features.

    Returns:
        The pick: a `Selection`, or for a dict a `RunSelection`. Print it for the reasons.

    Raises:
        UndefinedRuleError: The rule needs something that the run lacks, such as labels.
        CoherenceError: There is only one checkpoint, a run's were all overwritten since it was measured, or
            the runs cannot be compared.

    Example:
        >>> nc.select_checkpoint(nc.load("exp1.ncoh"), target="rain").path
        >>> nc.select_checkpoint({"small": small_run, "large": large_run}).name
    """
    rule = rule_named(method, RULES, head)
    given = run if isinstance(run, Mapping) else {"": run}
    runs = {str(name): _for_target(one, target) for name, one in given.items()}
    if (count := sum(map(len, runs.values()))) < 2:
        raise CoherenceError(
            f"Too few checkpoints to choose from: {count}, and 2 are needed. Keep more steps, or compare "
            "several runs in a dict."
        )
    if isinstance(run, Mapping):
        return select_among(runs, method, head)
    (one,) = runs.values()
    with defined(method):
        return Selection(method, candidates_of(one), rule.judge(one, head), one, head)


def _for_target(run: object, target: str | None) -> Trajectories:
    if not isinstance(run, Trajectories):
        raise CoherenceError(f"run must come from nc.measure or nc.load, not be a {type(run).__name__}.")
    run = run if target is None else run[target]
    _ = run.target_domain  # several targets need a choice, whichever the rule
    return run
