"""The Hugging Face Trainer: `checkpoint-STEP/` folders, whole models or PEFT adapters."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.checkpoint_file import logged_by_step, plain_values
from neural_coherence._checkpoints.files import open_weight_file
from neural_coherence._checkpoints.folders import STATE, trainer_folder
from neural_coherence._checkpoints.scores import Log, history_of, unreadable
from neural_coherence._checkpoints.trainers.base import Trainer
from neural_coherence._errors import CheckpointError
from neural_coherence._files import read_json
from neural_coherence._models.by_name import BuiltModel, Shapes, from_timm_config
from neural_coherence._models.from_config import from_adapter, from_config
from neural_coherence._results.metric_names import stated_direction

_SIGNS = (STATE, "config.json", "adapter_config.json")


def monitored_direction(metric: str, greater_is_better: bool) -> bool:
    """Of `metric_for_best_model`. Unless told, the Trainer maximises whatever does not end in "loss"."""
    return stated_direction(metric, greater_is_better, _by_default(metric))


def _by_default(metric: str) -> bool:
    return not metric.endswith("loss")


class HuggingFace(Trainer):
    name = "Hugging Face"
    keep_more = "Train with a smaller save_steps and without save_total_limit in TrainingArguments."

    def wrote_this(self) -> bool:
        return any((one.path / name).is_file() for one in self.files[-2:] for name in _SIGNS)

    def read_log(self) -> Log:
        state = self._fullest_state()
        log = self.stored_scores() if state else super().read_log()
        log.source = STATE
        steps = {str(one.path): one.facts.get("global_step") for one in self.files}
        places = {path: step for path, step in steps.items() if step is not None}
        log.fill_if_own(history_of(logged_by_step(state)), places, f"The newest {STATE}")
        arguments = trainer_folder(self.files[-1].path) / "training_args.bin"
        with suppress(CheckpointError), open_weight_file(arguments) as file:
            args = plain_values(file, file.tree) if isinstance(file.tree, dict) else {}
            if metric := args.get("metric_for_best_model"):
                default = _by_default(metric)
                higher = args.get("greater_is_better", default)
                mark = "_" if state else "/"  # as its TensorBoard log spells it
                log.monitor(f"eval{mark}{metric.removeprefix('eval_')}", higher, default)
        return log

    def _fullest_state(self) -> dict[str, Any]:
        """The newest checkpoint's, or a later one that continues it and so has the next evaluation."""
        paths = [trainer_folder(one.path) / STATE for one in reversed(self.files)]
        state = next(filter(None, map(read_json, paths)), {})
        if not state and (damaged := next((path for path in paths if path.exists()), None)):
            raise unreadable(damaged)
        if not (own := state.get("log_history")):
            return state
        home = paths[0].parent.parent
        saves = sorted(home.glob(f"checkpoint-*/{STATE}"), key=lambda path: (len(str(path)), path))
        later = map(read_json, [home / STATE, *saves[-1:]])
        return next((one for one in later if one.get("log_history", [])[: len(own)] == own), state)

    def build_model(self, shapes: Shapes) -> BuiltModel:
        for one in reversed(self.files):
            if read_json(one.path / "adapter_config.json"):
                return from_adapter(self.settings_in(one.path), shapes)
            if config := read_json(one.path / "config.json"):
                if "pretrained_cfg" in config and "architectures" not in config:
                    return from_timm_config(config, shapes)
                return from_config(config, one.path / "config.json", shapes)
        if path := self.find("config.json"):  # beside sharded weights the Trainer saves none
            return from_config(read_json(path), path, shapes)
        return super().build_model(shapes)

    def config_places(self) -> list[Path | str]:
        newest = self.files[-1].path
        adapter = read_json(newest / "adapter_config.json")
        base, revision = adapter.get("base_model_name_or_path"), adapter.get("revision")
        base = f"{base}@{revision}" if base and revision and not Path(base).exists() else base
        origins = base, read_json(newest / "config.json").get("_name_or_path")
        return [newest, trainer_folder(newest), *super().config_places(), *filter(None, origins)]
