"""What the callbacks share."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._shift.alignment import Alignment
from neural_coherence._training.recorder import Recorder

FOLDER = "coherence"  # in the trainer's own output folder


class RecorderCallback:
    """Holds a `Recorder`'s options until the trainer has a model to give it."""

    def __init__(self, restore: bool, align: bool, options: Mapping[str, Any]) -> None:
        self._restores, self._aligns, self._options = restore, align, options
        self.alignment: Alignment | None = None  # with align=True, once the training has ended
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
        if self._aligns:
            self._recorder.check_alignable()
        if state:
            self._recorder.load_state_dict(state)

    def _finish(self) -> None:
        """A training that ended before any validation has no pick."""
        if self._recorder is None:
            return
        if self._restores and self._recorder.metrics:
            self._recorder.restore()
        if self._aligns:
            self.alignment = self._recorder.align()
