"""The training scripts of timm, the ConvNeXt repository and torchvision."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

import yaml

from neural_coherence._checkpoints.score_tables import logged_rows
from neural_coherence._checkpoints.scores import Log, history_of, unreadable
from neural_coherence._checkpoints.trainers.base import Trainer, section
from neural_coherence._errors import CoherenceError, require
from neural_coherence._examples.image_recipe import convnext_config
from neural_coherence._models.by_name import BuiltModel, Shapes, from_spec

_RECIPE = ("input_size", "mean", "std", "crop_pct", "interpolation")


class ImageScript(Trainer):
    """It stores its arguments, which name the model and say how validation images were prepared."""

    from_zero = True
    library = "timm"

    @cached_property
    def args(self) -> dict[str, Any]:
        return section(self.facts, "args")

    def model_spec(self) -> str | None:
        return f"{self.library}:{self.args['model']}" if self.args.get("model") else None

    def build_model(self, shapes: Shapes) -> BuiltModel:
        if (spec := self.model_spec()) is None:
            return super().build_model(shapes)
        built = from_spec(spec, shapes, **self.model_options())
        default = vars(built.model)["pretrained_cfg"]
        default.update(self.recipe(default))
        return built

    def model_options(self) -> dict[str, Any]:
        return {}

    def recipe(self, default: dict[str, Any]) -> dict[str, Any]:
        """What the arguments change in the model's `pretrained_cfg`."""
        raise NotImplementedError


class Timm(ImageScript):
    """`checkpoint-N.pth.tar`, `args.yaml` and `summary.csv`."""

    name = "timm"
    keep_more = "timm keeps its 10 best checkpoints; train with a larger --checkpoint-hist."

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
        return self.files[-1].has_ema and not self.args.get("model_ema_force_cpu")

    def read_log(self) -> Log:
        summary = self.find("summary.csv")
        monitored = f"eval_{self.args.get('eval_metric') or 'top1'}"
        source = summary.name if summary else "the checkpoints"
        log = Log(source, monitored=monitored, of_ema=self.validates_ema())
        for one in self.files if self.args else ():  # they say what the stored metric is
            log.add(one.path, {monitored: one.facts.get("metric")})
        if summary:
            rows = {epoch: row for epoch, _, row in logged_rows(summary, "epoch")}  # a resumed run's rows win
            log.fill_if_own(history_of(rows), self.epochs(), summary.name)
        return log

    def model_options(self) -> dict[str, Any]:
        args = self.args
        return {
            "num_classes": args.get("num_classes"),
            "in_chans": args.get("in_chans") or (args.get("input_size") or [None])[0],
            "global_pool": args.get("gp"),
            "bn_eps": args.get("bn_eps"),
            "drop_path_rate": args.get("drop_path"),
        } | section(args, "model_kwargs")

    def recipe(self, default: dict[str, Any]) -> dict[str, Any]:
        overlay = section(self.args, "model_kwargs", "pretrained_cfg_overlay")
        overlaid = default | {key: overlay[key] for key in _RECIPE if key in overlay}
        resolved = require("timm.data", "timm").resolve_data_config(self.args, overlaid)
        return {**resolved, "crop_mode": "center"}  # train.py gives its validation loader no other


class ConvNeXt(ImageScript):
    """`checkpoint-N.pth` and `log.txt`, one JSON object a line."""

    name = "ConvNeXt"
    keep_more = "ConvNeXt's main.py keeps the last 3 checkpoints; train with a larger --save_ckpt_num."

    def wrote_this(self) -> bool:
        if "save_ckpt_num" in self.args:
            return True
        log = self.find("log.txt")
        return log is not None and "model" in self.facts and b'"test_acc1"' in log.read_bytes()

    def read_log(self) -> Log:
        rows, path = {}, self.find("log.txt")
        for line in path.read_bytes().splitlines() if path else ():
            with suppress(ValueError, KeyError, TypeError, AttributeError):  # the last may be half-written
                row = json.loads(line)
                rows[row.pop("epoch")] = row
        if path and not rows and b"\n" in path.read_bytes():
            raise unreadable(path)
        log = Log("log.txt", validation_is_called_test=True)
        log.fill(history_of(rows), self.epochs())
        return log

    def recipe(self, default: dict[str, Any]) -> dict[str, Any]:
        return convnext_config({"input_size": 224, "imagenet_default_mean_and_std": True} | self.args)


class Torchvision(ImageScript):
    """`model_N.pth`, and no log."""

    name = library = "torchvision"
    keep_more = "torchvision's train.py saves every epoch to --output-dir; train for more epochs."

    def wrote_this(self) -> bool:
        return "lr_scheduler" in self.facts and {"model", "val_crop_size"} <= self.args.keys()

    def recipe(self, default: dict[str, Any]) -> dict[str, Any]:
        crop = self.args["val_crop_size"]
        return {
            "input_size": (3, crop, crop),
            "crop_pct": crop / self.args.get("val_resize_size", 256),
            "interpolation": self.args.get("interpolation", "bilinear"),
        }
