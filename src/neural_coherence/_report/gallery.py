"""The target examples, on request."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from neural_coherence._errors import CoherenceError
from neural_coherence._export.shipment import Shipment
from neural_coherence._report.picks import Pick
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.choice import Choice
from neural_coherence._rules.runs.selection import RunSelection

if TYPE_CHECKING:
    from neural_coherence._report.preview import Gallery


def galleries(
    picks: Mapping[str, Pick], examples: object, options: Mapping[str, Any]
) -> dict[str, "Gallery"]:
    """By the target's name. Only here does a report import torch."""
    if examples is None:
        if options:
            raise CoherenceError(
                f"There is no option {next(iter(options))!r} for a report without examples=."
            )
        return {}
    from neural_coherence._report.preview import Previewer

    if not (isinstance(examples, Mapping) and picks.keys() <= examples.keys()):
        if len(picks) > 1:
            raise CoherenceError(f"examples must be a dict with those of each target: {', '.join(picks)}.")
        examples = dict.fromkeys(picks, examples)
    previewer = Previewer({"checkpoints": _checkpoints(next(iter(picks.values()))), **options})
    return {
        name: previewer.gallery(examples[name], name, _count(one), one.notes, _classes(one))
        for name, one in picks.items()
    }


def _count(pick: Pick) -> int | None:
    """Of all the examples that were given, where the answer knows it."""
    return (
        pick.examples.count
        if isinstance(pick, Choice)
        else pick.count
        if isinstance(pick, Shipment)
        else None
    )


def _classes(pick: Pick) -> Sequence[str]:
    """What the model made of each example that was diagnosed."""
    if isinstance(pick, Shipment) and pick.alignment:
        pairs = zip(pick.alignment.diagnosis.predicted, pick.alignment.predicted, strict=True)
        return [old if old == new else f"{old} → {new}" for old, new in pairs]
    found = pick.diagnosis if isinstance(pick, Selection | RunSelection) else pick
    return found.predicted if isinstance(found, Diagnosis) else ()


def _checkpoints(pick: Pick) -> str | list[str] | None:
    if isinstance(pick, Shipment):
        return [str(pick.path)]
    if isinstance(pick, Diagnosis):
        return [pick.checkpoint] if pick.checkpoint else None
    pick = pick.within if isinstance(pick, RunSelection) else pick
    if isinstance(pick, Selection):
        return pick.run.header.origin.hub or ([pick.path] if pick.path else None)
    return None
