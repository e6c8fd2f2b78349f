"""What a checkpoint's folder holds besides its main weights: configs, tokenizers, code, further modules."""

import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath

# No part of a model, at any depth.
_LEFT_BEHIND = re.compile(
    # The state that a trainer resumes from, and its logs.
    r"(.*_)?(optim|optimizer|scheduler|scaler|sampler|rng|random|custom_checkpoint|training_args)"
    r"(_states?)?([-_]\d.*)?\.(pt|pth|bin|pkl|safetensors)|optimizer_\d+"
    r"|(dl_state_dict|pytorch_model_fsdp|events\.out\.).*"
    r"|trainer_state\.json|(checkpoint-|global_step)\d+|latest|zero_to_fp32\.py|runs|wandb"
    # One checkpoint's weights for another runtime, and measurements of the user's examples.
    r"|onnx|openvino|.*\.(h5|msgpack|ot|onnx|onnx_data|gguf|tflite|ncoh)(\.index\.json)?"
    r"|\..*|__pycache__"
)
_MAIN_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")


def is_companion(name: str) -> bool:
    """`name` is relative to the checkpoint's folder."""
    return not (_MAIN_WEIGHTS.fullmatch(name) or any(map(_LEFT_BEHIND.fullmatch, PurePath(name).parts)))


def companions(checkpoint: Path) -> Iterator[str]:
    """Their names. A checkpoint that is one file has none."""
    for parent, folders, files in os.walk(checkpoint, followlinks=True):
        here = Path(parent).relative_to(checkpoint)
        folders[:] = [
            name
            for name in folders
            if is_companion((here / name).as_posix()) and not any(Path(parent, name).glob("*.ncoh"))
        ]
        yield from filter(is_companion, ((here / name).as_posix() for name in files))


def holds_weights(file: Path) -> bool:
    if file.suffix == ".bin":  # a vocabulary may be called that, too
        return "model" in file.stem.split("_") or zipfile.is_zipfile(file)
    return file.suffix in _WEIGHT_SUFFIXES
