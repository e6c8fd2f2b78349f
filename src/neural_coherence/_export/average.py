"""The mean of the best-ranked checkpoints, written as one more checkpoint of the run."""

from pathlib import Path

from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._export.mean import mean_of
from neural_coherence._export.reading import find, reopened, states_of
from neural_coherence._export.writing import write_checkpoint
from neural_coherence._files import check_writable
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.runs.selection import RunSelection
from neural_coherence._settings import AnyPath
from neural_coherence._urls import as_path


def average(
    choice: Selection | RunSelection,
    out: AnyPath,
    *,
    model: nn.Module | str | None = None,
    top: int | None = None,
    trust_pickle: bool = False,
) -> tuple[int, ...]:
    """Write the mean weights of `choice`'s best checkpoints to `out`, and return their steps.

    `out` gets the format of the run's own checkpoints, and must not exist yet. Of several runs, only the
    chosen one's are averaged.

    Args:
        model: The architecture, as for `measure`. It is not changed, and only needed if the run's
            files do not name it.
        top: How many checkpoints to average. By default, those of `choice.to_average` that are close
            enough to the pick.

    Raises:
        CoherenceError: `out` exists, a checkpoint has changed since it was measured, or `top` takes in one
            that cannot be averaged with the pick.

    Example:
        >>> nc.average(nc.select_checkpoint(run), "mean.pt", model=model)
        (15, 14, 16)
    """
    choice = choice.within if isinstance(choice, RunSelection) else choice
    check_export(out := as_path(out), top)
    indices = choice.to_average if top is None else choice.ranking[:top]
    saved = reopened(choice.run, indices, trust_pickle)
    network = saved.model(model).model
    state, steps = mean_of(states_of(saved, network, choice.run, indices), network, strict=top is not None)
    write_checkpoint(saved, state, find(saved, choice.run.paths[indices[0]]), network, out)
    return steps


def check_export(out: Path, top: int | None) -> None:
    """Before any long work."""
    if top is not None and top < 1:
        raise CoherenceError(f"top must be at least 1, not {top}.")
    check_writable(out, replace=False)
