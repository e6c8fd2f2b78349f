"""Checkpoints read whole, and checked against what was measured."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor, nn

from neural_coherence._checkpoints import open_run
from neural_coherence._checkpoints.records import Checkpoint
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._checkpoints.trainers import is_series
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import read_json
from neural_coherence._models.weights import weights_digest
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._settings import RunSettings
from neural_coherence._urls import as_path

# Under other values of these, the same tensors are another adapter.
_ADAPTER_SETTINGS = ("base_model_name_or_path", "revision", "lora_alpha", "alpha_pattern", "use_rslora")


def reopened(run: Trajectories, indices: Sequence[int], trust_pickle: bool) -> SavedRun:
    """As much of the saved run as holds these checkpoints."""
    paths = [path for index in indices if (path := run.paths[index])]
    if len(paths) < len(indices):
        raise CoherenceError("These steps have no saved weights to average. Record them with path=.")
    origin = run.header.origin
    settings = RunSettings(weights="ema" if origin.ema else "raw", trust_pickle=trust_pickle)
    return open_run(origin.hub or paths, settings, read_log=False)


def find(saved: SavedRun, path: str | None) -> Checkpoint:
    """The checkpoint that a result names, or the folder that its named file belongs to."""
    place = as_path(str(path)).absolute()
    for checkpoint in saved.checkpoints:
        if checkpoint.location in (path, str(place)):
            return checkpoint
    for checkpoint in saved.checkpoints:
        if place in (own := as_path(checkpoint.location)).parents or place.parent == own:
            return checkpoint
    raise CoherenceError(f"Cannot average {path}: it is no longer there.")


def states_of(
    saved: SavedRun,
    model: nn.Module,
    run: Trajectories,
    indices: Sequence[int],
    first: dict[str, Tensor] | None = None,
) -> Iterator[tuple[int, dict[str, Tensor]]]:
    """Each one's step and its state, read one at a time. The `first` may have been read already."""
    checkpoints = [find(saved, run.paths[index]) for index in indices]
    _check_adapter_settings(checkpoints)
    for index, checkpoint in zip(indices, checkpoints, strict=True):
        yield int(run.steps[index]), first or read_whole(saved, checkpoint, model, run.digests[index])
        first = None


def read_whole(
    saved: SavedRun, checkpoint: Checkpoint, model: nn.Module, digest: str | None = None
) -> dict[str, Tensor]:
    """All that was trained in it."""
    try:
        with saved.opened(checkpoint, model, whole=True) as stored:
            fetched = stored.fetch(model)
            if digest is not None and digest != weights_digest(fetched.tensors):
                raise CheckpointError(
                    "its weights are not those that were measured. Measure the run again, "
                    "or pass the same model as then"
                )
            return fetched.state() | stored.read_rest(model)
    except CheckpointError as error:
        raise CoherenceError(f"Cannot use {checkpoint.path}: {error}.") from error


def of_the_model(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if ":" not in key}


def _check_adapter_settings(checkpoints: Sequence[Checkpoint]) -> None:
    if any(is_series(one.path) for one in checkpoints):  # not fetched yet
        return
    first, *others = (read_json(as_path(one.path) / "adapter_config.json") for one in checkpoints)
    for checkpoint, settings in zip(checkpoints[1:], others, strict=True):
        for name in _ADAPTER_SETTINGS if first and settings else ():
            if settings.get(name) != first.get(name):
                raise CoherenceError(
                    f"Cannot average {checkpoint.path} with {checkpoints[0].path}: these adapters differ "
                    f"in {name}. Measure each run on its own."
                )
