"""What the callbacks share."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._training.recorder import Recorder

FOLDER = "coherence"  # in the trainer's own output folder


class RecorderCallback:
    """Holds a `Recorder`'s options until the trainer has a model to give it."""

    def __init__(self, restore: bool, options: Mapping[str, Any]) -> None:
        self._restores, self._options = restore, options
        self._recorder: Recorder | None = None
        if restore and (options.get("keep") == 0 or options.get("folder", FOLDER) is None):
            raise CoherenceError("restore=True needs kept weights. Leave out keep=0 and folder=None.")

    @property
    def recorder(self) -> Recorder:
        if self._recorder is None:
            raise CoherenceError(
                "No training has run in this process. If it ran in others, read its folder with nc.load."
            )
        return self._recorder

    @property
    def choice(self) -> Selection:
        """The pick so far. Print it for the reasons."""
        return self.recorder.choice

    def _begin(self, model: nn.Module, state: Mapping[str, str] | None, **defaults: Any) -> None:
        """`defaults` are what the trainer knows; the user's options go before them."""
        options = {**defaults, **self._options}
        if options["source"] is None:
            raise CoherenceError("The trainer has no validation examples yet. Pass them as source=.")
        self._recorder = Recorder(model, **options)
        if state:
            self._recorder.load_state_dict(state)

    def _should_restore(self) -> bool:
        """A training that ended before any validation has no pick."""
        return self._restores and self._recorder is not None and bool(self._recorder.metrics)
