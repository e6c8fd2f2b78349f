"""From what the user passed to the answers to explain."""

from collections.abc import Mapping

from neural_coherence._errors import CoherenceError
from neural_coherence._export.shipment import Shipment
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.trajectories import TARGET, Trajectories
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.choice import Choice
from neural_coherence._rules.datasets.selection import DatasetSelection
from neural_coherence._rules.rule import Head
from neural_coherence._rules.runs.selection import RunSelection
from neural_coherence._rules.select import select_checkpoint

Pick = Selection | RunSelection | DatasetSelection | Diagnosis | Shipment
Result = Trajectories | Pick | Mapping[str, Pick]


def picks_of(result: Result, method: str | None, target: str | None, head: Head | None) -> dict[str, Pick]:
    """By the target's name."""
    if isinstance(result, Trajectories):
        return {
            name: select_checkpoint(result, method or "auto", target=name, head=head or "reuse")
            for name in (result.targets if target is None else [target])
        }
    picks = _by_name(result)
    if method is not None or head is not None:
        raise CoherenceError("This pick is made already. Pass method and head to the call that selects.")
    if target is not None and target not in picks:
        raise CoherenceError(f"There is no target {target!r}. These picks are for: {', '.join(picks)}.")
    return picks if target is None else {target: picks[target]}


def _by_name(result: object) -> dict[str, Pick]:
    if isinstance(result, Pick):
        return {result.target if isinstance(result, Choice) else TARGET: result}
    if isinstance(result, Mapping):
        if len(kinds := {type(pick) for pick in result.values()}) != 1 or not issubclass(kinds.pop(), Pick):
            raise CoherenceError("A dict must hold picks of one kind, each under its target's name.")
        return {str(name): pick for name, pick in result.items()}
    raise CoherenceError(
        "A report explains the result of nc.ship, nc.diagnose, nc.measure, nc.load, nc.select_checkpoint or "
        f"nc.select_dataset, not a {type(result).__name__}."
    )
