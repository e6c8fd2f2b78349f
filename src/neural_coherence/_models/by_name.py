"""Build an architecture by name: `timm:NAME`, `torchvision:NAME` or `FILE.py:factory`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from neural_coherence._errors import CoherenceError, require
from neural_coherence._models.scripts import imported

_RECIPE = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")
HOW_TO_NAME = "Pass --model timm:NAME, --model torchvision:NAME or --model FILE.py:factory."

# timm's arguments that make it load a file, which may be a pickle. The run supplies all weights.
_LOADS = re.compile(r"pretrained|checkpoint|(^|_)(path|file|dir|url|hub)(_|$)")

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class BuiltModel:
    """An architecture that fits the run. It holds no checkpoint's weights yet."""

    model: nn.Module
    preprocess: Callable[..., Any] | None = None
    forward: Callable[..., Any] | None = None
    description: str = ""
    config_places: Sequence[str] = ()  # the folders and hub names that may hold its preprocessing


def from_spec(spec: str, shapes: Shapes, /, **timm_options: Any) -> BuiltModel:
    """`shapes` are those of a checkpoint's tensors; they give the size of the head."""
    library, _, name = spec.partition(":")
    if library == "timm" and name:
        return _from_timm(name, shapes, timm_options)
    if library == "torchvision" and name:
        return _from_torchvision(name, shapes)
    file, _, factory = spec.rpartition(":")
    if file.endswith(".py") and factory:
        return _from_file(Path(file).expanduser(), factory)
    raise CoherenceError(f"{spec!r} does not name a model. {HOW_TO_NAME}")


def from_timm_config(config: Mapping[str, Any], shapes: Shapes) -> BuiltModel:
    """From the config.json that timm saves beside a published model."""
    name = str(config.get("architecture")).rpartition(":")[2]  # a name, and never a place to load from
    built = _from_timm(
        name, shapes, {"global_pool": config.get("global_pool"), **config.get("model_args", {})}
    )
    recipe = {key: value for key, value in config["pretrained_cfg"].items() if key in _RECIPE}
    names = config.get("label_names")
    infer = require("timm.data", "timm")
    if not names and (
        subset := infer.infer_imagenet_subset(
            config["pretrained_cfg"] | {"num_classes": config.get("num_classes")}
        )
    ):
        names = [text.partition(",")[0] for text in infer.ImageNetInfo(subset).label_descriptions()]
    vars(built.model)["pretrained_cfg"].update(recipe, label_names=names)
    return built


def _from_timm(name: str, shapes: Shapes, options: dict[str, Any]) -> BuiltModel:
    timm = require("timm", "timm")
    if ":" not in name and not timm.is_model(name):  # with a colon, timm reads a config from the hub
        raise _unknown("timm", name, timm.list_models())
    options = {key: value for key, value in options.items() if value is not None and not _LOADS.search(key)}
    try:
        if config := ":" not in name and timm.get_pretrained_cfg(name):
            head = _shape_of(shapes, config.classifier) or shapes.get("head.weight")  # ConvNeXt's own name
            stem = _shape_of(shapes, config.first_conv)
            options["num_classes"] = head[0] if head else options.get("num_classes", 0)
            if stem and len(stem) == 4 and stem[1] < 3:  # a wider stem may be a rearranged RGB image
                options["in_chans"] = stem[1]
        model = timm.create_model(name, **options | {"pretrained": False})
    except (AssertionError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise CoherenceError(f"timm cannot build {name}: {error}") from error
    if (channels := options.get("in_chans", 3)) != 3:
        config = model.pretrained_cfg
        config["input_size"] = (channels, *config["input_size"][1:])
        config |= {key: (sum(config[key]) / len(config[key]),) * channels for key in ("mean", "std")}
    return BuiltModel(model, description=f"timm:{name} with {model.num_classes} outputs")


def _from_torchvision(name: str, shapes: Shapes) -> BuiltModel:
    models = require("torchvision.models", "timm")
    if name not in (classifiers := models.list_models(models)):
        raise _unknown("torchvision", name, classifiers)
    model = models.get_model(name, weights=None)
    layers = [key for key, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    outputs = (_shape_of(shapes, layers[-1]) or (1000,))[0]
    if outputs != 1000:
        model = models.get_model(name, weights=None, num_classes=outputs)
    recipe = models.get_model_weights(name).DEFAULT.transforms()
    model.pretrained_cfg = {
        "input_size": (3, recipe.crop_size[0], recipe.crop_size[-1]),
        "mean": tuple(recipe.mean),
        "std": tuple(recipe.std),
        "crop_pct": recipe.crop_size[0] / recipe.resize_size[0],
        "interpolation": recipe.interpolation.value,
    }
    return BuiltModel(model, description=f"torchvision:{name} with {outputs} outputs")


def _from_file(path: Path, factory: str) -> BuiltModel:
    with imported(path, factory) as module:
        try:
            model = getattr(module, factory)()
        except Exception as error:
            raise CoherenceError(f"{path}:{factory} raised {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise CoherenceError(f"{path}:{factory} returned {type(model).__name__}, not a torch.nn.Module.")
    preprocess, forward = getattr(module, "preprocess", None), getattr(module, "forward", None)
    return BuiltModel(model, preprocess, forward, f"{type(model).__name__} from {path}:{factory}")


def _shape_of(shapes: Shapes, layer: str | tuple[str, ...] | None) -> tuple[int, ...] | None:
    """The stored shape of a layer's weight, whatever prefix its key has."""
    if not layer:
        return None
    ending = f".{layer if isinstance(layer, str) else layer[0]}.weight"
    keys = [key for key in shapes if f".{key}".endswith(ending)]
    return shapes[min(keys, key=len)] if keys else None


def _unknown(library: str, name: str, known: list[str]) -> CoherenceError:
    close = get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(close)}?" if close else HOW_TO_NAME
    return CoherenceError(f"{library} has no model {name!r}. {hint}")
