"""One saved checkpoint, a file or a folder, and what it says about itself."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.files import (
    BESIDE_SHARDS,
    METADATA,
    RemediableError,
    TensorRef,
    WeightFile,
    open_sharded,
    open_weight_file,
)
from neural_coherence._checkpoints.folders import STATE, trainer_folder, weight_paths
from neural_coherence._errors import CheckpointError
from neural_coherence._files import read_json

_MAX_FACT_DEPTH = 4


@dataclass(frozen=True)
class CheckpointFile:
    path: Path
    facts: dict[str, Any] = field(default_factory=dict)  # the plain values stored beside the weights
    has_ema: bool = False
    problem: str | None = None  # why it cannot be read
    has_remedy: bool = False


def read_facts(path: Path, trust_pickle: bool) -> CheckpointFile:
    """Reads tables of contents and a few scalars, never the weights."""
    try:
        with open_checkpoint(path, trust_pickle) as shards:
            file, *others = shards.values()
            facts, has_ema = {} if others else plain_values(file, file.tree), bool(file.weights.ema)
        if METADATA in shards and (path / BESIDE_SHARDS).exists():
            with open_weight_file(path / BESIDE_SHARDS, trust_pickle) as file:
                facts |= plain_values(file, file.tree) if isinstance(file.tree, dict) else {}
    except CheckpointError as error:
        return CheckpointFile(path, problem=str(error), has_remedy=isinstance(error, RemediableError))
    if path.is_dir() and (state := read_json(trainer_folder(path) / STATE)):
        step = state.get("global_step")
        metrics = logged_by_step(state).get(step, {}) if isinstance(step, int) else {}
        facts = {"global_step": step, "epoch": state.get("epoch"), "metrics": metrics}
    return CheckpointFile(path, facts, has_ema)


def logged_by_step(state: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """The rows of a `trainer_state.json`."""
    rows: dict[int, dict[str, Any]] = {}
    for entry in state.get("log_history") or ():
        if "train_runtime" in entry and entry.get("step") == state.get("global_step"):
            break  # what follows was evaluated after training: maybe other data, maybe the best model
        if isinstance(step := entry.get("step"), int):
            rows.setdefault(step, {}).update({k: v for k, v in entry.items() if k not in ("step", "epoch")})
    return rows


@contextmanager
def open_checkpoint(path: Path, trust_pickle: bool) -> Iterator[dict[str, WeightFile]]:
    """The files that hold the checkpoint's weights, by their names within it: one, or a folder's shards."""
    with ExitStack() as stack:
        shards = {}
        for part in weight_paths(path):
            name = part.name if part == path else part.relative_to(path).as_posix()
            try:
                opening = (
                    open_sharded(part) if part.name == METADATA else open_weight_file(part, trust_pickle)
                )
                shards[name] = stack.enter_context(opening)
                if not shards[name].weights.raw:
                    raise CheckpointError("it holds no model weights")
            except CheckpointError as error:
                error.args = error.args if part == path else (f"{name}: {error}",)
                raise
        yield shards


def plain_values(file: WeightFile, tree: dict[Any, Any], depth: int = 0) -> dict[str, Any]:
    """The numbers, text and small lists in `tree`, as nested dictionaries."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str) or key.startswith("optimizer"):
            continue
        if isinstance(value, TensorRef):
            if math.prod(value.shape) == 1 and "." not in key:  # a dotted key belongs to the weights
                values[key] = file.read(value).item()
        elif isinstance(value, dict):
            values[key] = plain_values(file, value, depth + 1) if depth < _MAX_FACT_DEPTH else {}
        elif isinstance(value, str | int | float) or (isinstance(value, list | tuple) and len(value) < 9):
            values[key] = value
    return values
