"""The pick from inside a Hugging Face Trainer."""

import json
import warnings
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.trainers.hugging_face import monitored_direction
from neural_coherence._errors import CoherenceError, require
from neural_coherence._results.metric_names import is_loss
from neural_coherence._training.folder import relocate
from neural_coherence.integrations._callback import FOLDER, RecorderCallback

transformers = require("transformers", "transformers")

# Not the class's name: under that, the Trainer would rebuild the callback from JSON, without its examples.
STATE = "neural_coherence"
# A recording holds features of the target examples. The Trainer pushes all of `output_dir` but these.
UNPUBLISHED = ("_", "checkpoint-")


class CoherenceCallback(RecorderCallback, transformers.TrainerCallback):  # type: ignore[misc, name-defined]
    """Records after each evaluation: `trainer.add_callback(CoherenceCallback(trainer, target=examples))`.

    Args:
        trainer: The Trainer, since it shows its callbacks neither its logger nor its evaluation set.
        restore: Load the pick into the model when `train` ends, for `trainer.save_model` to write.
        align: Then align the model to the target. `alignment` says what changed.
        **options: Those of `Recorder`. By default `source` is the first evaluation set, `preprocess` the
            trainer's tokenizer or processor, `folder` is `_coherence` in `output_dir`, and `metric` is
            `metric_for_best_model` unless that is a loss, or else an accuracy.
    """

    def __init__(self, trainer: Any, *, restore: bool = False, align: bool = False, **options: Any) -> None:
        super().__init__(restore, align, options)
        if options.get("folder", FOLDER) is None:  # a resume needs the readings, and checkpoints get pushed
            del options["folder"]
            options["keep"] = 0
        self._trainer = trainer
        self._evaluated: int | None = None  # the last step whose evaluation had the source score
        self._unscored: CoherenceError | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        if args.eval_strategy == "no":
            raise CoherenceError("CoherenceCallback records at each evaluation. Set eval_strategy.")
        home = Path(args.output_dir).absolute()
        defaults = {
            "source": _monitored_set(self._trainer.eval_dataset, args.metric_for_best_model),
            "preprocess": self._trainer.processing_class,
            "folder": home / f"_{FOLDER}",
        }
        if "folder" in self._options:
            _check_unpublished(self._options["folder"], args)
        elif state.is_world_process_zero:
            relocate(home / FOLDER, defaults["folder"])
        # The Trainer fills in "loss" by itself, and the rules do better with a score that rises.
        if "metric" not in self._options and not is_loss(args.metric_for_best_model or "loss"):
            higher = monitored_direction(args.metric_for_best_model, args.greater_is_better)
            defaults |= {"metric": args.metric_for_best_model, "higher_is_better": higher}
        self._begin(model, state.stateful_callbacks.get(STATE), **defaults)
        self._evaluated, self._unscored = None, None
        control.should_training_stop |= self.recorder.should_stop

    def on_evaluate(self, args: Any, state: Any, control: Any, *, metrics: dict[str, Any], **_: Any) -> None:
        """Called once for each evaluation set, of which one has the source score."""
        if not self._trainer.is_in_train or self._evaluated == state.global_step or self.recorder.should_stop:
            return
        monitored = None if "metric" in self._options else args.metric_for_best_model
        has_several_sets = isinstance(self._trainer.eval_dataset, dict)
        if monitored and has_several_sets and f"eval_{monitored.removeprefix('eval_')}" not in metrics:
            return
        try:
            self.recorder.check_score(metrics)
        except CoherenceError as error:
            self._unscored = error
            return
        self._evaluated = state.global_step
        self.recorder.record(state.global_step, metrics)
        # trainer_state.json gets pushed, so not even a reading that could not be stored goes into it.
        saved = json.loads(self.recorder.state_dict()["json"]) | {"readings": {}}
        state.stateful_callbacks[STATE] = {"json": json.dumps(saved)}
        control.should_training_stop |= self.recorder.should_stop
        self._trainer.log(self.recorder.metrics)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._check_scored()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._check_scored()
        self._finish()

    def _check_scored(self) -> None:
        if self._unscored and self._evaluated is None:
            raise self._unscored


def _monitored_set(sets: object, metric: str | None) -> object:
    """Of several evaluation sets, the one that the source score is about, or else the first."""
    if not isinstance(sets, dict):
        return sets
    names = [name for name in sets if (metric or "").removeprefix("eval_").startswith(f"{name}_")]
    return sets.get(max(names, key=len, default=next(iter(sets), None)))


def _check_unpublished(folder: Any, args: Any) -> None:
    folder, home = Path(folder).expanduser().resolve(), Path(args.output_dir).resolve()
    if folder.is_relative_to(home) and not str(folder.relative_to(home)).startswith(UNPUBLISHED):
        message = (
            f"push_to_hub would publish {folder}, which holds features of the target examples. "
            "Leave out folder=, or pass one outside output_dir."
        )
        if args.push_to_hub:
            raise CoherenceError(message)
        warnings.warn(f"neural-coherence: {message}", RuntimeWarning, stacklevel=2)
