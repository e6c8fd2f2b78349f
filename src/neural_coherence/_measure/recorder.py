"""Measure a live model, one step at a time."""

import operator
from typing import Any, SupportsFloat

from torch import nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.meter import Meter
from neural_coherence._store import Entry
from neural_coherence._trajectories import Trajectories


class Recorder(Meter):
    """Records how a model's activations move as it trains. The options are those of `Meter`."""

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._entries: list[Entry] = []

    @property
    def trajectories(self) -> Trajectories:
        """All that has been recorded so far."""
        if not self._entries:
            raise CoherenceError("Nothing is recorded yet. Call recorder.record(step) during training.")
        return Trajectories.from_entries(self.header(), self._entries)

    def record(self, step: int, source_score: SupportsFloat | None = None, path: object = None) -> None:
        """Measure the model as it is now. `path` is where this step's weights are saved, if anywhere.

        Going back to an earlier step, as a resumed training does, replaces what came from there on.
        """
        try:
            step, score = operator.index(step), None if source_score is None else float(source_score)
        except (TypeError, ValueError, RuntimeError) as error:
            raise CoherenceError(f"step must be an integer and source_score a number: {error}.") from error
        try:
            arrays = self.read(with_accuracy=score is None)
        except CheckpointError as error:
            raise CheckpointError(f"Step {step} is not recorded: {error}.") from None
        while self._entries and self._entries[-1].step >= step:
            self._entries.pop()
        self._entries.append(Entry(step, None if path is None else str(path), score, arrays))
