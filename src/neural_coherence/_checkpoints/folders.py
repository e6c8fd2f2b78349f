"""The files of a checkpoint that is a folder: its main weights, their companions, and the rest."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from neural_coherence._checkpoints.contents import found_in
from neural_coherence._checkpoints.ranks import RANK_FILES, split_folders, whole_weights
from neural_coherence._errors import CheckpointError
from neural_coherence._files import read_json, walk

STATE = "trainer_state.json"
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
    rf".*-\d+-of-\d+\.\w+|trainer_state\.json|{RANK_FILES.pattern}"
    r"|(optimizer|scheduler|scaler|rng_state|random_states|training_args)(_\d+)?\.(pt|pth|bin|pkl)"
)
# No part of a model, at any depth.
_LEFT_BEHIND = re.compile(
    # The state that a trainer resumes from, and its logs.
    r"(.*_)?(optim|optimizer|scheduler|scaler|sampler|rng|random|custom_checkpoint|training_args)"
    r"(_states?)?([-_]\d.*)?\.(pt|pth|bin|pkl|safetensors)|optimizer_\d+"
    r"|(dl_state_dict|pytorch_model_fsdp|events\.out\.).*"
    r"|trainer_state\.json|(checkpoint-|global_step)\d+|latest|zero_to_\w+\.py|runs|wandb"
    rf"|optim|optimizer|{RANK_FILES.pattern}"
    # One checkpoint's weights for another runtime, and measurements of the user's examples.
    r"|onnx|openvino|.*\.(h5|msgpack|ot|onnx|onnx_data|gguf|tflite|ncoh)(\.index\.json)?"
    r"|\..*|__pycache__"
)
_MAIN_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")


def weight_paths(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    first = next((path / name for name in FOLDER_WEIGHTS if (path / name).exists()), None)
    if first is None:
        return [whole_weights(_split_model(path), path)]
    if first.suffix != ".json":
        return [first]
    shards = read_json(first).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise CheckpointError(f"{first.name} is incomplete or damaged")
    return [path / name for name in sorted({Path(str(name)).name for name in shards.values()})]


def _split_model(path: Path) -> Path:
    found = split_folders(path)
    if not found:
        raise CheckpointError(
            f"the folder holds no weights, and may still be being written: {found_in(path)}"
        )
    if len(found := [one for one in found if one.name == "model"] or found) > 1:
        names = ", ".join(one.name for one in found)
        raise CheckpointError(f"it holds several sharded models ({names}); pass a list of the folders of one")
    return found[0]


def trainer_folder(path: Path) -> Path:
    """Where the Hugging Face Trainer keeps its state: a named adapter lies one folder further down."""
    is_named = (path / "adapter_config.json").exists() and re.fullmatch(r"checkpoint-\d+", path.parent.name)
    return path.parent if is_named else path


def is_companion(name: str) -> bool:
    """Whether a name within the folder is that of a config, a tokenizer, code or a further module."""
    return not (_MAIN_WEIGHTS.fullmatch(name) or any(map(_LEFT_BEHIND.fullmatch, PurePath(name).parts)))


def companions(checkpoint: Path) -> Iterator[str]:
    """Their names. A checkpoint that is one file has none."""
    for parent, folders, files in walk(checkpoint):
        here = parent.relative_to(checkpoint)
        folders[:] = [
            name
            for name in folders
            if is_companion((here / name).as_posix()) and not any((parent / name).glob("*.ncoh"))
        ]
        yield from filter(is_companion, ((here / name).as_posix() for name in files))


def holds_weights(file: Path) -> bool:
    if file.suffix == ".bin":  # a vocabulary may be called that, too
        with file.open("rb") as content:
            return "model" in file.stem.split("_") or zipfile.is_zipfile(content)
    return file.suffix in _WEIGHT_SUFFIXES
