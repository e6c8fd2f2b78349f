"""Line examples' labels up with the model's outputs, numbering classes as the trainer did."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from neural_coherence._examples import Examples
from neural_coherence._examples.files.text import read_text
from neural_coherence._examples.image_recipe import are_timms, run_arguments
from neural_coherence._examples.items import Label
from neural_coherence._examples.listing import UnreadableError
from neural_coherence._results.notes import Kind, Note
from neural_coherence._tasks.response import IGNORED


def output_indices(
    model: nn.Module, source: Examples, outputs: int | None, places: Sequence[str] = ()
) -> Mapping[Label, int]:
    """The logit that stands for each label, as far as the run's files, the model or the source say."""
    if outputs is None:
        return {}
    indices: dict[Label, int] = {index: index for index in range(outputs)}
    named = {name: index for name, index in _named(model, source, outputs, places).items() if index < outputs}
    indices.update({_plain(name): index for name, index in named.items()} | named)
    return indices


def class_names(model: nn.Module, indices: Mapping[Label, int]) -> dict[int, str]:
    """Each output's name, where one is known. The model's own may repeat, and then number no labels."""
    own = getattr(getattr(model, "config", None), "id2label", None) or dict(enumerate(_timm_names(model)))
    own = own if len(own) > 1 else {}  # a lone logit's name is not that of the first class
    named = [*own.items(), *((index, name) for name, index in indices.items() if isinstance(name, str))]
    return {int(index): str(name) for index, name in named if name not in (f"LABEL_{index}", str(index))}


def as_indices(examples: Examples, indices: Mapping[Label, int]) -> tuple[list[int] | None, bool]:
    """The labels as integers, and whether those are indices of the model's outputs."""
    if examples.labels is None:
        return None, False
    labels = _keys(examples, indices)
    if all(label in indices for label in labels):
        return [indices[label] for label in labels], True
    own = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return [own[label] for label in labels], False


def numbered(examples: Examples, indices: Mapping[Label, int]) -> list[np.ndarray]:
    """The annotations, with names, and numbers that stand for names, as outputs. Empty if one has none."""
    known = {index: indices.get(_plain(name), -1) for index, name in enumerate(examples.label_names)}
    renumbering = known if max(known.values(), default=-1) >= 0 else {}

    def number(label: str | float) -> float:
        if isinstance(label, str):
            return indices.get(label, indices.get(_plain(label), -1)) if label else IGNORED
        return renumbering.get(int(label), IGNORED)

    found = []
    for one in examples.annotations or ():
        if one.ndim == 1 and (one.dtype.kind == "U" or renumbering):
            one = np.array(list(map(number, one.tolist())), np.float32)
            if (one == -1).any():
                return []
        found.append(one)
    return found


def label_notes(examples: Examples, indices: Mapping[Label, int], role: str) -> list[Note]:
    """Why these labels give no accuracy, if they do not."""
    unknown = [label for label in _keys(examples, indices) if label not in indices]
    if not unknown:
        return []
    why = "the model returns no class scores."
    if indices:
        why = (
            f"no output of the model is known to stand for {unknown[0]!r}. Give labels as output indices, "
            "or name all classes by the source's folders, the model's id2label or timm's class map (a .txt "
            "file, which may lie beside args.yaml)."
        )
    return [Note(Kind.LABELS, f"The {role} labels give no accuracy: {why}")]


def _keys(examples: Examples, indices: Mapping[Label, int]) -> list[Label]:
    """Integers go by their names if the model knows any of those: each set may number its classes anew."""

    def key(label: Label) -> Label:
        return _plain(label) if isinstance(label, str) and label not in indices else label

    names = dict(enumerate(map(key, examples.label_names)))
    if not any(name in indices for name in names.values()):
        names = {}
    return [
        names.get(label, label) if isinstance(label, int) else key(label) for label in examples.labels or ()
    ]


def _named(model: nn.Module, source: Examples, outputs: int, places: Sequence[str]) -> dict[str, int]:
    file, args = next((found for found in run_arguments(places) if are_timms(found[1])), (None, {}))
    if file and args.get("class_map"):
        return _class_map(file, args)
    stated = next((names for names in _stated(model, places) if len(set(names.values())) == outputs), {})
    classes = list(source.label_names or source.classes)
    if file and not str(args.get("dataset") or "").startswith(("torch/", "hfds/", "hfids/", "tfds/")):
        classes.sort(key=_natural)
    known = {_plain(name): index for name, index in stated.items()}
    ordered = {name: index for index, name in enumerate(classes)}
    # An order gives the right indices only if no class is missing.
    if len(classes) == outputs and all(known.get(_plain(name), at) == at for name, at in ordered.items()):
        return stated | ordered
    # Folders named by their index. From 10 on, only timm is known to sort them as numbers.
    digits = {str(index): index for index in range(outputs)} if file or outputs <= 10 else {}
    is_indexed = not source.label_names and set(classes) <= set(digits) and not any(map(str.isdigit, stated))
    return stated | (digits if is_indexed else {})


def _stated(model: nn.Module, places: Sequence[str]) -> Iterator[dict[str, int]]:
    """The class names in each config, the model's first. Placeholders such as LABEL_0 say nothing."""
    configs = [getattr(module, "config", None) for module in model.modules()]
    for place in places:
        with suppress(OSError, ValueError):
            configs.append(json.loads(Path(place, "config.json").read_bytes()))
    yield {str(name): index for index, name in enumerate(_timm_names(model))}
    placeholders = []
    for config in configs:
        id2label, label2id = (
            (config.get(key) if isinstance(config, Mapping) else getattr(config, key, None)) or {}
            for key in ("id2label", "label2id")
        )
        with suppress(AttributeError, TypeError, ValueError):
            pairs = [*label2id.items(), *((name, index) for index, name in id2label.items())]
            names = {str(name): int(index) for name, index in pairs}
            if any(name != f"LABEL_{index}" for name, index in names.items()):
                yield names
            else:
                placeholders.append(names)
    yield from placeholders


def _timm_names(model: nn.Module) -> Sequence[str]:
    config = getattr(model, "pretrained_cfg", None)
    return (config.get("label_names") if isinstance(config, Mapping) else None) or ()


def _class_map(file: Path, args: Mapping[str, Any]) -> dict[str, int]:
    """One name a line. A pickled map is not opened, and without its map a run's names stay unknown."""
    name, data = Path(str(args["class_map"])), Path(str(args.get("data_dir") or args.get("data") or ""))
    homes = [Path(), data / str(args.get("train_split") or "train"), data, *file.resolve().parents]
    for path in (
        (file.with_name(name.name), *(home / name for home in homes)) if name.suffix.lower() == ".txt" else ()
    ):
        with suppress(OSError, UnreadableError):
            return {
                line.strip(): index for index, line in enumerate(read_text(path).split("\n")) if line.strip()
            }
    return {}


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
