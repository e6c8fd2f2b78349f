"""timm's train.py: `checkpoint-N.pth.tar`, `args.yaml` and `summary.csv`."""

from functools import cached_property
from typing import Any

import yaml

from neural_coherence._checkpoints.score_tables import logged_rows
from neural_coherence._checkpoints.scores import Log, history_of
from neural_coherence._checkpoints.trainers.base import Trainer, section
from neural_coherence._errors import CoherenceError, require
from neural_coherence._models.by_name import BuiltModel, Shapes, from_timm

_RECIPE = ("input_size", "mean", "std", "crop_pct", "interpolation")


class Timm(Trainer):
    name = "timm"
    keep_more = "timm keeps its 10 best checkpoints; train with a larger --checkpoint-hist."
    from_zero = True

    def wrote_this(self) -> bool:
        return {"arch", "version"} <= self.facts.keys() or all(map(self.find, ("args.yaml", "summary.csv")))

    @cached_property
    def args(self) -> dict[str, Any]:
        stored = section(self.facts, "args")
        if (path := self.find("args.yaml")) is None:
            return stored
        try:
            written = yaml.safe_load(path.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise CoherenceError(f"{path} is not readable YAML. Fix or remove it.") from error
        return stored | (written if isinstance(written, dict) else {})

    def validates_ema(self) -> bool:
        # train.py logs the EMA's scores in the place of the model's, unless it keeps the EMA on the CPU.
        return self.saved[-1].has_ema and not self.args.get("model_ema_force_cpu")

    def read_log(self) -> Log:
        summary = self.find("summary.csv")
        monitored = f"eval_{self.args.get('eval_metric') or 'top1'}"
        source = summary.name if summary else "the checkpoints"
        log = Log(source, monitored=monitored, of_ema=self.validates_ema())
        for one in self.saved if self.args else ():  # they say what the stored metric is
            log.add(one.path, {monitored: one.facts.get("metric")})
        if summary:
            rows = {epoch: row for epoch, _, row in logged_rows(summary, "epoch")}  # a resumed run's rows win
            log.fill_if_own(history_of(rows), self.epochs(), summary.name)
        return log

    def model_spec(self) -> str | None:
        return f"timm:{self.args['model']}" if self.args.get("model") else None

    def build_model(self, shapes: Shapes) -> BuiltModel:
        args = self.args
        if not args.get("model"):
            return super().build_model(shapes)
        options = {
            "num_classes": args.get("num_classes"),
            "in_chans": args.get("in_chans") or (args.get("input_size") or [None])[0],
            "global_pool": args.get("gp"),
            "bn_eps": args.get("bn_eps"),
            "drop_path_rate": args.get("drop_path"),
        }
        built = from_timm(str(args["model"]), shapes, **options | section(args, "model_kwargs"))
        recipe = vars(built.model)["pretrained_cfg"]
        overlay = section(args, "model_kwargs", "pretrained_cfg_overlay")
        recipe.update({key: overlay[key] for key in _RECIPE if key in overlay})
        recipe.update(require("timm.data", "timm").resolve_data_config(args, recipe))
        recipe["crop_mode"] = "center"  # train.py gives its validation loader no other
        return built
