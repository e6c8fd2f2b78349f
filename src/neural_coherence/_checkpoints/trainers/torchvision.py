"""torchvision's reference scripts: `model_N.pth`, with the script's arguments inside and no log."""

from neural_coherence._checkpoints.trainers.base import Trainer, section
from neural_coherence._models.by_name import BuiltModel, Shapes, from_torchvision


class Torchvision(Trainer):
    name = "torchvision"
    keep_more = "torchvision's train.py saves every epoch to --output-dir; train for more epochs."
    from_zero = True

    def wrote_this(self) -> bool:
        return (
            "lr_scheduler" in self.facts and {"model", "val_crop_size"} <= section(self.facts, "args").keys()
        )

    def model_spec(self) -> str:
        return f"torchvision:{self.facts['args']['model']}"

    def build_model(self, shapes: Shapes) -> BuiltModel:
        args = self.facts["args"]
        built = from_torchvision(str(args["model"]), shapes)
        crop = args["val_crop_size"]
        vars(built.model)["pretrained_cfg"].update(
            input_size=(3, crop, crop),
            crop_pct=crop / args.get("val_resize_size", 256),
            interpolation=args.get("interpolation", "bilinear"),
        )
        return built
