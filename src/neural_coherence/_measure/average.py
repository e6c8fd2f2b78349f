"""The mean of the best-ranked checkpoints, written as one more checkpoint of the run."""

from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.models import model_for
from neural_coherence._readers.runs import Checkpoint, Run, open_run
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
        top: How many checkpoints to average. By default `choice.to_average` says which.
    """
    if top is not None and top < 1:
        raise CoherenceError(f"top must be at least 1, not {top}.")
    indices = choice.to_average if top is None else choice.ranking[:top]
    paths = [path for index in indices if (path := choice.run.paths[index])]
    if len(paths) < len(indices):
        raise CoherenceError("These steps have no saved weights to average. Record them with path=.")
    origin = choice.run.header.origin
    run = open_run(origin.hub or paths, weights="ema" if origin.ema else "raw", trust_pickle=trust_pickle)
    by_path = {checkpoint.path: checkpoint for checkpoint in run.checkpoints}
    checkpoints = [by_path[path] for path in paths] if origin.hub else list(run.checkpoints)
    network = model_for(run, model).model
    run.write(_mean(run, checkpoints, network), checkpoints[0], network, Path(out).expanduser())
    return tuple(int(choice.run.steps[index]) for index in indices)


def _mean(run: Run, checkpoints: list[Checkpoint], model: nn.Module) -> dict[str, Tensor]:
    """Counters and other integers are the best checkpoint's."""
    mean: dict[str, Tensor] = {}
    dtypes: dict[str, torch.dtype] = {}
    for count, checkpoint in enumerate(checkpoints, start=1):
        try:
            state = run.read(checkpoint, model)
        except CheckpointError as error:
            raise CoherenceError(f"Cannot average {checkpoint.path}: {error}.") from error
        for key, value in state.items():
            if not (isinstance(value, Tensor) and value.is_floating_point()):
                mean.setdefault(key, value)
            elif count == 1:
                dtypes[key] = value.dtype
                mean[key] = value.to(torch.promote_types(value.dtype, torch.float32), copy=True)
            elif not torch.equal(mean[key], value):  # a mask's infinities must not become NaN
                mean[key].lerp_(value.to(mean[key].dtype), 1 / count)
    return mean | {key: mean[key].to(dtype) for key, dtype in dtypes.items()}
