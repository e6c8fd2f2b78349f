"""The ConvNeXt repository: `checkpoint-N.pth` and `log.txt`, one JSON object a line."""

import json
from contextlib import suppress

from neural_coherence._checkpoints.scores import Log, history_of
from neural_coherence._checkpoints.trainers.base import Trainer, section, unreadable
from neural_coherence._models.by_name import BuiltModel, Shapes, from_timm


class ConvNeXt(Trainer):
    name = "ConvNeXt"
    keep_more = "ConvNeXt's main.py keeps the last 3 checkpoints; train with a larger --save_ckpt_num."
    from_zero = True

    def wrote_this(self) -> bool:
        if "save_ckpt_num" in section(self.facts, "args"):
            return True
        log = self.find("log.txt")
        return log is not None and "model" in self.facts and b'"test_acc1"' in log.read_bytes()

    def read_log(self) -> Log:
        rows = {}
        path = self.find("log.txt")
        for line in path.read_bytes().splitlines() if path else ():
            with suppress(ValueError, KeyError, TypeError, AttributeError):  # the last may be half-written
                row = json.loads(line)
                rows[row.pop("epoch")] = row
        if path and not rows and b"\n" in path.read_bytes():
            raise unreadable(path)
        log = Log("log.txt", validation_is_called_test=True)
        log.fill(history_of(rows), self.epochs())
        return log

    def model_spec(self) -> str | None:
        name = section(self.facts, "args").get("model")
        return f"timm:{name}" if name else None

    def build_model(self, shapes: Shapes) -> BuiltModel:
        args = section(self.facts, "args")
        if not args.get("model"):
            return super().build_model(shapes)
        built = from_timm(str(args["model"]), shapes)
        size = args.get("input_size", 224)
        # Its evaluation takes images of up to 32 pixels as they are, and warps to 384 and more.
        is_cropped = 32 < size < 384
        config = {
            "input_size": (3, size, size),
            "crop_pct": (args.get("crop_pct") or 224 / 256) if is_cropped else 1.0,
            "crop_mode": "center" if is_cropped else "squash",
            "interpolation": "bicubic",
        }
        if not args.get("imagenet_default_mean_and_std", True):
            config |= {"mean": (0.5,) * 3, "std": (0.5,) * 3}
        vars(built.model)["pretrained_cfg"].update(config)
        return built
