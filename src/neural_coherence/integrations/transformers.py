"""The pick from inside a Hugging Face Trainer."""

from pathlib import Path
from typing import Any

from neural_coherence._errors import CoherenceError, require
from neural_coherence.integrations._shell import FOLDER, Shell, first_of

transformers = require("transformers", "transformers")

# Not the class's name: under that, the Trainer would rebuild the callback from JSON, without its examples.
STATE = "neural_coherence"


class CoherenceCallback(Shell, transformers.TrainerCallback):  # type: ignore[misc, name-defined]
    """Records after each evaluation: `trainer.add_callback(CoherenceCallback(trainer, target=examples))`.

    Args:
        trainer: The Trainer, since it shows its callbacks neither its logger nor its evaluation set.
        restore: Load the pick into the model when `train` ends, for `trainer.save_model` to write.
        **options: Those of `Recorder`. By default `source` is the first evaluation set, `preprocess` the
            trainer's tokenizer or processor, `folder` is `coherence` in `output_dir`, and `metric` is
            `metric_for_best_model` unless that is a loss, or else an accuracy.
    """

    def __init__(self, trainer: Any, *, restore: bool = False, **options: Any) -> None:
        super().__init__(restore, options)
        self._trainer = trainer
        self._evaluated: int | None = None  # the last step whose evaluation had the source score
        self._unscored: CoherenceError | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        if args.eval_strategy == "no":
            raise CoherenceError("CoherenceCallback records at each evaluation. Set eval_strategy.")
        defaults = {
            "source": first_of(self._trainer.eval_dataset),
            "preprocess": self._trainer.processing_class,
            "folder": Path(args.output_dir) / FOLDER,
        }
        # The Trainer fills in "loss" by itself, and the rules do better with a score that rises.
        if "metric" not in self._options and not (args.metric_for_best_model or "loss").endswith("loss"):
            defaults |= {"metric": args.metric_for_best_model, "higher_is_better": args.greater_is_better}
        self._begin(model, state.stateful_callbacks.get(STATE), **defaults)
        self._evaluated, self._unscored = None, None
        control.should_training_stop |= self.recorder.should_stop

    def on_evaluate(self, args: Any, state: Any, control: Any, *, metrics: dict[str, Any], **_: Any) -> None:
        """Called once for each evaluation set, of which one has the source score."""
        if not self._trainer.is_in_train or self._evaluated == state.global_step or self.recorder.should_stop:
            return
        try:
            self.recorder.check_score(metrics)
        except CoherenceError as error:
            self._unscored = error
            return
        self._evaluated = state.global_step
        self.recorder.record(state.global_step, metrics)
        state.stateful_callbacks[STATE] = self.recorder.state_dict()
        control.should_training_stop |= self.recorder.should_stop
        self._trainer.log(self.recorder.metrics)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._check_scored()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._check_scored()
        if self._should_restore():
            self.recorder.restore()

    def _check_scored(self) -> None:
        if self._unscored and self._evaluated is None:
            raise self._unscored
