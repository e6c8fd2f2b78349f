"""The target examples, on request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from neural_coherence._errors import CoherenceError
from neural_coherence._report.picks import Pick
from neural_coherence._rules.checkpoints.selection import Selection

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
        name: previewer.gallery(examples[name], name, one.examples.count, one.notes)
        for name, one in picks.items()
    }


def _checkpoints(pick: Pick) -> str | list[str] | None:
    if isinstance(pick, Selection):
        return pick.run.header.origin.hub or ([pick.path] if pick.path else None)
    return None
