"""Which task a model has. Its output's shape allows some, and each clue rules some of those out."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples
from neural_coherence._examples.model_hints import comes_from, transformers_config
from neural_coherence._results.metric_names import words_of
from neural_coherence._tasks import TASKS

ARCHITECTURES = {
    "ForCausalLM|LMHeadModel": "causal-lm",
    "ForMaskedLM|ForPreTraining": "masked-lm",
    "ForTokenClassification": "tagging",
    "ForSemanticSegmentation": "segmentation",
    "ForDepthEstimation": "regression",
}
PROBLEM_TYPES = {
    "single_label_classification": ("classification",),
    "multi_label_classification": ("multi-label", "binary"),
    "regression": ("regression",),
}
METRICS = {  # the first that matches
    "multi ?label|hamming": ("multi-label",),
    "r 2|r?msl?e|mae|s?mape|(squared|absolute) error|explained variance": ("regression",),
    "m?iou|jaccard|dice": ("segmentation", "classification", "multi-label", "binary"),
    "accs?|accuracy|f 1|fbeta|auc|auroc|aupr?c?|precision|recall|mcc|matthews|bce": (
        *("classification", "multi-label", "binary", "embedding", "tagging", "segmentation"),
    ),
}


class Clue(NamedTuple):
    origin: str
    tasks: tuple[str, ...]  # those that it allows
    likely: str | None = None  # the one to take if several are left


def decide(shape: Clue, clues: Sequence[Clue]) -> tuple[str, str]:
    """The task, and how it is known. A clue that suits no task of this shape is about another output."""
    left, used = set(shape.tasks), list[Clue]()
    for clue in clues:
        if not (fitting := set(shape.tasks).intersection(clue.tasks)):
            continue
        if not left & fitting:
            said = "; ".join(f"by {one.origin}, {_either(one, shape)}" for one in (*used, clue))
            raise CoherenceError(f"The model's task is unclear: {said}. Say which it is with --task (task=).")
        used += [clue] * (left != left & fitting or clue.likely in left)
        left &= fitting
    liked = [one.likely for one in (*used, shape) if one.likely in left]
    if found := next(iter(left)) if len(left) == 1 else next(iter(liked), None):
        return found, "from " + " and ".join(one.origin for one in used or [shape])
    if not left:
        return "unknown", f"no task fits {shape.origin}"
    return "unknown", f"it could be {_either(Clue('', tuple(left)), shape)}; say which with --task"


def _either(clue: Clue, shape: Clue) -> str:
    return " or ".join(task for task in shape.tasks if task in clue.tasks)


def from_files(model: nn.Module, places: Sequence[str], width: int) -> Iterator[Clue]:
    """A PEFT adapter's `task_type` shows in the class of the model that it was built on."""
    classes = (
        kind.__name__
        for one in model.modules()
        if comes_from("transformers", one)
        for kind in type(one).__mro__
    )
    configs = [vars(config)] if (config := transformers_config(model)) else []
    for place in places:
        with suppress(OSError, ValueError, TypeError):
            configs.append(dict(json.loads(Path(place, "config.json").read_bytes())))
    for name in dict.fromkeys(classes):
        tasks = tuple(task for pattern, task in ARCHITECTURES.items() if re.search(pattern, name))
        yield Clue(f"the architecture {name}", tasks)
    for one in configs:
        kind, labels = str(one.get("problem_type")), one.get("id2label") or range(2)
        # Inside a model of another width, the config is not about the output that is returned.
        if kind in PROBLEM_TYPES and len(labels) == width:
            yield Clue(f"the config's problem_type {kind}", PROBLEM_TYPES[kind])
            return


def from_metric(metric: str | None, shape: tuple[int, ...]) -> Iterator[Clue]:
    # A correlation also scores embeddings and ordered classes, which have several outputs.
    correlations = {r"pearson\w*|spearman\w*": ("regression",)} if shape == (1,) else {}
    for pattern, tasks in (METRICS | correlations).items():
        if re.search(rf"\b({pattern})\b", words_of(metric or "")):
            yield Clue(f"the metric {metric}", tasks, "segmentation")
            return


def from_labels(
    examples: Examples, values: Sequence[np.ndarray], shape: tuple[int, ...], tasks: Collection[str]
) -> Iterator[Clue]:
    """The tasks, among these, that could have such labels. `values` are the annotations, as numbers."""
    origin, lengths = "the labels", examples.lengths
    fitting = tuple(name for name in tasks if TASKS[name].labels(values, shape, lengths) is not None)
    if examples.classes or not fitting:
        # Only a row can be about one class. Any model's examples may lie in folders.
        tasks = ("classification", "embedding", *["multi-label"] * bool(examples.classes))
        tasks += ("binary",) * (len(examples.classes) == 2)
        yield Clue(origin, tasks if examples.labels and len(shape) == 1 else ())
    elif len(shape) == 1 < shape[0] and all(_is_one_hot(one, shape[0]) for one in values):
        yield Clue(origin, ("classification", *fitting))
    else:
        yield Clue(origin, fitting, fitting[0])


def _is_one_hot(row: np.ndarray, width: int) -> bool:
    """Or smoothed."""
    return bool(row.size == width and row.min() >= 0 and abs(row.sum() - 1) < 1e-3)
