"""The target examples, on request."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from neural_coherence._errors import CoherenceError
from neural_coherence._report.picks import Pick
from neural_coherence._selection import Selection

if TYPE_CHECKING:
    from neural_coherence._measure.preview import Gallery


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
    from neural_coherence._measure.preview import Previewer

    if unknown := sorted(options.keys() - set(inspect.signature(Previewer).parameters)):
        raise CoherenceError(f"There is no option {unknown[0]!r}. See the docstring of report.")
    if not (isinstance(examples, Mapping) and picks.keys() <= examples.keys()):
        if len(picks) > 1:
            raise CoherenceError(f"examples must be a dict with those of each target: {', '.join(picks)}.")
        examples = dict.fromkeys(picks, examples)
    first = next(iter(picks.values()))
    previewer = Previewer(**{"checkpoints": _checkpoints(first), **options})
    return {name: previewer.gallery(examples[name], name, *_measured(pick)) for name, pick in picks.items()}


def _checkpoints(pick: Pick) -> str | list[str] | None:
    if isinstance(pick, Selection):
        return pick.run.header.origin.hub or ([pick.path] if pick.path else None)
    return None


def _measured(pick: Pick) -> tuple[int | None, tuple[str, ...]]:
    """How many examples the pick rests on, and what was noted about them."""
    if isinstance(pick, Selection):
        return pick.run.target_domain.count, tuple(pick.run.header.notes)
    return pick.evidence.count, pick.notes
