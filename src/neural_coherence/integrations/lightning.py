"""The pick from inside a Lightning training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from neural_coherence._errors import CoherenceError, require
from neural_coherence.integrations._callback import FOLDER, RecorderCallback

callbacks = require("lightning.pytorch.callbacks", "lightning")


class CoherenceCallback(RecorderCallback, callbacks.Callback):  # type: ignore[misc, name-defined]
    """Records after each validation: `Trainer(callbacks=[CoherenceCallback(target=examples)])`.

    Args:
        restore: Load the pick into the module when `fit` ends.
        align: Then align the module to the target. `alignment` says what changed.
        **options: Those of `Recorder`. By default `source` is the first validation loader, `folder` is
            `coherence` beside the trainer's checkpoints, and `metric` is a logged validation accuracy.
    """

    def __init__(self, *, restore: bool = False, align: bool = False, **options: Any) -> None:
        super().__init__(restore, align, options)
        self._saved: dict[str, str] = {}
        self._sanity_metrics: dict[str, Any] = {}

    def state_dict(self) -> dict[str, str]:
        return self._saved if self._recorder is None else self._recorder.state_dict()

    def load_state_dict(self, state_dict: dict[str, str]) -> None:
        self._saved = state_dict

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """The first hook at which, under every strategy, the module is sharded and a checkpoint loaded."""
        if not trainer.enable_validation:
            raise CoherenceError("CoherenceCallback records at each validation, and this training has none.")
        source = trainer.val_dataloaders
        source = next(iter(source.values()), None) if isinstance(source, dict) else source
        source = source[0] if isinstance(source, list | tuple) else source
        # Not the log folder first: with W&B or MLflow, all runs share it.
        home = getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.log_dir or "."
        # A second `fit` of one trainer goes on where the first ended; a new trainer starts at step 0.
        state = (self._saved or self.state_dict()) if trainer.global_step else None
        self._begin(module, state, source=source, folder=f"{home}/{FOLDER}")
        if self._sanity_metrics:
            self.recorder.check_score(self._sanity_metrics)
        self._saved, self._sanity_metrics = {}, {}
        trainer.should_stop |= self.recorder.should_stop

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking:
            self._sanity_metrics = dict(trainer.callback_metrics)
        elif trainer.state.fn == "fit":
            with _averaged(trainer, module):
                self.recorder.record(trainer.global_step, trainer.callback_metrics)
            trainer.should_stop |= self.recorder.should_stop
            for logger in trainer.loggers:  # at the step that Lightning gives the validation's own metrics
                logger.log_metrics(self.recorder.metrics, trainer.fit_loop.epoch_loop._batches_that_stepped)

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        self._finish()
        if _averagers(trainer):  # `test` and `save_checkpoint` take the average in the module's place
            with _averaged(trainer, module):
                self._finish()


def _averagers(trainer: Any) -> list[Any]:
    kind = getattr(callbacks, "WeightAveraging", ())  # new in Lightning 2.6
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]


@contextmanager
def _averaged(trainer: Any, module: Any) -> Iterator[None]:
    """The module holds the weights that were validated, which averaging has already swapped out again."""
    with ExitStack() as stack:
        for averager in _averagers(trainer):
            averager.on_validation_epoch_start(trainer, module)
            stack.callback(averager.on_validation_epoch_end, trainer, module)
        yield
