"""One saved checkpoint, a file or a folder, and what it says about itself."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.files import TensorRef, WeightFile, open_weight_file
from neural_coherence._errors import CheckpointError
from neural_coherence._files import read_json

# What `save_pretrained` calls the weights in a folder, in the order in which its loaders look.
FOLDER_WEIGHTS = (
    "adapter_model.safetensors",
    "adapter_model.bin",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Shards, and the state that trainers keep beside the weights in order to resume.
FOLDER_PARTS = re.compile(
    r".*-\d+-of-\d+\.\w+|trainer_state\.json"
    r"|(optimizer|scheduler|scaler|rng_state|random_states|training_args)(_\d+)?\.(pt|pth|bin|pkl)"
)
_MAX_FACT_DEPTH = 4


@dataclass(frozen=True)
class CheckpointFile:
    path: Path
    facts: dict[str, Any] = field(default_factory=dict)  # the plain values stored beside the weights
    has_ema: bool = False
    problem: str | None = None  # why it cannot be read


def read_facts(path: Path, trust_pickle: bool) -> CheckpointFile:
    """Reads tables of contents and a few scalars, never the weights."""
    try:
        with open_checkpoint(path, trust_pickle) as files:
            if path.is_dir():
                state = read_json(trainer_folder(path) / "trainer_state.json")
                step = state.get("global_step")
                metrics = logged_by_step(state).get(step, {}) if isinstance(step, int) else {}
                return CheckpointFile(
                    path, {"global_step": step, "epoch": state.get("epoch"), "metrics": metrics}
                )
            (file,) = files.values()
            return CheckpointFile(path, plain_values(file, file.tree), bool(file.weights.ema))
    except CheckpointError as error:
        return CheckpointFile(path, problem=str(error))


def trainer_folder(path: Path) -> Path:
    """Where the Hugging Face Trainer keeps its state: a named adapter lies one folder further down."""
    is_named = (path / "adapter_config.json").exists() and re.fullmatch(r"checkpoint-\d+", path.parent.name)
    return path.parent if is_named else path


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
    """The files that hold the checkpoint's weights, by name: one, or a folder's shards."""
    with ExitStack() as stack:
        files = {}
        for part in _weight_paths(path):
            try:
                files[part.name] = stack.enter_context(open_weight_file(part, trust_pickle))
                if not files[part.name].weights.raw:
                    raise CheckpointError("it holds no model weights")
            except CheckpointError as error:
                raise error if part == path else CheckpointError(f"{part.name}: {error}") from None
        yield files


def _weight_paths(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    first = next((path / name for name in FOLDER_WEIGHTS if (path / name).exists()), None)
    if first is None:
        if any(path.glob("*.distcp")) or (path / "zero_to_fp32.py").exists():
            raise CheckpointError("it is split by rank (FSDP, DeepSpeed); consolidate it into one file")
        raise CheckpointError("the folder holds no weights; it may still be being written")
    if first.suffix != ".json":
        return [first]
    shards = read_json(first).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise CheckpointError(f"{first.name} is incomplete or damaged")
    return [path / name for name in sorted({Path(str(name)).name for name in shards.values()})]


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
