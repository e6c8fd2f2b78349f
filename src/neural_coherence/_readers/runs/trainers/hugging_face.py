"""The Hugging Face Trainer: `checkpoint-STEP/` folders, whole models or PEFT adapters."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from neural_coherence._errors import CheckpointError

from ..files import open_weight_file
from ..models import Shapes
from ..records import BuiltModel
from ..saved import plain_values, read_json
from ..scores import Log
from ..transformers_models import from_adapter, from_config
from .base import Trainer

_SIGNS = ("trainer_state.json", "config.json", "adapter_config.json")


class HuggingFace(Trainer):
    name = "Hugging Face"
    keep_more = "Train with a smaller save_steps and without save_total_limit in TrainingArguments."

    @property
    def newest(self) -> Path:
        return self.saved[-1].path

    def wrote_this(self) -> bool:
        return any((one.path / name).is_file() for one in self.saved[-2:] for name in _SIGNS)

    def read_log(self) -> Log:
        # The newest state holds the whole history. The one in the run's own folder does too, but also
        # what was evaluated after training: maybe other data, maybe the best model reloaded.
        states = (read_json(one.path / "trainer_state.json") for one in reversed(self.saved))
        rows: dict[int, dict[str, Any]] = {}
        for entry in next(filter(None, states), {}).get("log_history", []):
            rows.setdefault(entry.get("step"), {}).update(entry)
        log = Log("trainer_state.json")
        for one in self.saved:
            row = rows.get(one.facts.get("global_step", -1), {})
            log.add(one.path, {name: value for name, value in row.items() if name not in ("step", "epoch")})
        with suppress(CheckpointError), open_weight_file(self.newest / "training_args.bin") as file:
            args = plain_values(file, file.tree) if isinstance(file.tree, dict) else {}
            if metric := args.get("metric_for_best_model"):
                log.monitored = f"eval_{metric.removeprefix('eval_')}"
                log.monitored_is_higher = args.get("greater_is_better")
        return log

    def build_model(self, shapes: Shapes) -> BuiltModel:
        for one in reversed(self.saved):
            if read_json(one.path / "adapter_config.json"):
                return from_adapter(one.path, shapes)
            if config := read_json(one.path / "config.json"):
                return from_config(config, one.path / "config.json", shapes)
        return super().build_model(shapes)

    def config_places(self) -> list[str]:
        origins = (
            read_json(self.newest / "adapter_config.json").get("base_model_name_or_path"),
            read_json(self.newest / "config.json").get("_name_or_path"),
        )
        return [str(self.newest), *super().config_places(), *filter(None, origins)]
