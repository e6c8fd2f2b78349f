"""The checkpoints that a result names, opened again and checked against what was measured."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor, nn

from neural_coherence._checkpoints import Checkpoint, open_run
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import read_json
from neural_coherence._models.weights import weights_digest
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._settings import RunSettings

# Under other values of these, the same tensors are another adapter.
_ADAPTER_SETTINGS = ("base_model_name_or_path", "revision", "lora_alpha", "alpha_pattern", "use_rslora")


class PickedCheckpoints:
    def __init__(
        self, run: Trajectories, indices: Sequence[int], model: nn.Module | str | None, trust_pickle: bool
    ) -> None:
        paths = [path for index in indices if (path := run.paths[index])]
        if len(paths) < len(indices):
            raise CoherenceError("These steps have no saved weights to average. Record them with path=.")
        origin = run.header.origin
        settings = RunSettings(weights="ema" if origin.ema else "raw", trust_pickle=trust_pickle)
        self.saved = open_run(origin.hub or paths, settings, read_log=False)
        self.checkpoints = list(self.saved.checkpoints)
        if origin.hub:
            by_path = {checkpoint.path: checkpoint for checkpoint in self.checkpoints}
            if gone := [path for path in paths if path not in by_path]:
                raise CoherenceError(f"Cannot average {gone[0]}: it is no longer on the hub.")
            self.checkpoints = [by_path[path] for path in paths]
        _check_adapter_settings(self.checkpoints)
        self.model = self.saved.model(model).model
        self._measured = [(int(run.steps[index]), run.digests[index]) for index in indices]

    def states(self) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """Each one's step and all that was trained in it, read one at a time."""
        for checkpoint, (step, digest) in zip(self.checkpoints, self._measured, strict=True):
            try:
                yield step, self._read(checkpoint, digest)
            except CheckpointError as error:
                raise CoherenceError(f"Cannot average {checkpoint.path}: {error}.") from error

    def _read(self, checkpoint: Checkpoint, digest: str | None) -> dict[str, Tensor]:
        with self.saved.opened(checkpoint, self.model, whole=True) as stored:
            fetched = stored.fetch(self.model)
            if digest is not None and digest != weights_digest(fetched.tensors):
                raise CheckpointError(
                    "its weights are not those that were measured. Measure the run again, "
                    "or pass the same model as then"
                )
            return fetched.state() | stored.read_rest(self.model)


def _check_adapter_settings(checkpoints: Sequence[Checkpoint]) -> None:
    first, *others = (read_json(Path(one.path, "adapter_config.json")) for one in checkpoints)
    for checkpoint, settings in zip(checkpoints[1:], others, strict=True):
        for name in _ADAPTER_SETTINGS if first and settings else ():
            if settings.get(name) != first.get(name):
                raise CoherenceError(
                    f"Cannot average {checkpoint.path} with {checkpoints[0].path}: these adapters differ "
                    f"in {name}. Measure each run on its own."
                )
