"""The mean of the best-ranked checkpoints, written as one more checkpoint of the run."""

from os import PathLike
from pathlib import Path

from torch import nn

from neural_coherence._display.files import check_writable
from neural_coherence._errors import CoherenceError
from neural_coherence._export.mean import mean_of
from neural_coherence._export.picked import Picked
from neural_coherence._export.writing import write_checkpoint
from neural_coherence._selection import Selection


def average(
    choice: Selection,
    out: str | PathLike[str],
    *,
    model: nn.Module | str | None = None,
    top: int | None = None,
    trust_pickle: bool = False,
) -> tuple[int, ...]:
    """Write the mean weights of `choice`'s best checkpoints to `out`, and return their steps.

    `out` gets the format of the run's own checkpoints, and must not exist yet.

    Args:
        model: The architecture, as for `measure`. It is not changed, and only needed if the run's
            files do not name it.
        top: How many checkpoints to average. By default, those of `choice.to_average` that are close
            enough to the pick.
    """
    if top is not None and top < 1:
        raise CoherenceError(f"top must be at least 1, not {top}.")
    check_writable(out := Path(out).expanduser(), replace=False)
    indices = choice.to_average if top is None else choice.ranking[:top]
    picked = Picked(choice.run, indices, model, trust_pickle)
    state, steps = mean_of(picked.states(), picked.model, strict=top is not None)
    write_checkpoint(picked.run, state, picked.checkpoints[0], picked.model, out)
    return steps
