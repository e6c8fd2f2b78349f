"""Checkpoints that each rank wrote a part of: those that can be read, and what to do about the others."""

import re
import shlex
from pathlib import Path

from neural_coherence._checkpoints.files import METADATA, RemediableError
from neural_coherence._errors import CheckpointError

DEEPSPEED = "mp_rank_00_model_states.pt"
# Files that make their folder one such checkpoint.
RANK_FILES = re.compile(
    r".*\.distcp|(mp_rank|(bf16_)?zero_pp_rank|expp_rank|layer)_\d.*[-_](model|optim)_states\.pt"
    r"|(pytorch_model_fsdp|model_world_size).*_rank_?\d+\.(bin|pt)|shard-\d+-model-.*\.safetensors"
)
_NOT_READ = {
    r"zero_pp_rank.*model_states\.pt": "DeepSpeed's ZeRO-3 has split its weights; consolidate them with "
    "python {parent}/zero_to_fp32.py {parent} {out} --tag {name}",
    r"(mp_rank_(?!00_)|layer_).*model_states\.pt": "DeepSpeed has split it by tensor, pipeline stage or "
    "expert; consolidate it with the training code's own converter",
    r"(pytorch_model_fsdp|model_world_size).*_rank.*": "FSDP has saved one file a rank; consolidate them "
    "with the training code, or save with the state_dict_type SHARDED_STATE_DICT or FULL_STATE_DICT",
    r"shard-\d+-model-.*": "HuggingFaceStorageWriter has saved one file a rank; consolidate them by saving "
    "with enable_consolidation=True",
    r"__\d+\.metadata": "torch.distributed.checkpoint has saved each rank apart; consolidate them by saving "
    "with use_collectives=True",
}


def split_folders(folder: Path) -> list[Path]:
    """Those that hold the ranks' files: this one, or some directly in it. Not those of an optimiser."""

    def is_split(place: Path) -> bool:
        return any(RANK_FILES.fullmatch(file.name) for file in place.glob("*"))

    if is_split(folder):
        return [folder]
    return sorted(one for one in folder.glob("*") if not one.name.startswith("optim") and is_split(one))


def whole_weights(folder: Path, checkpoint: Path) -> Path:
    """The file from which all weights in one of the checkpoint's `split_folders` can be read."""
    names = [file.name for file in folder.iterdir()]
    for pattern, reason in _NOT_READ.items():
        if any(re.fullmatch(pattern, name) for name in names):
            places = {"parent": folder.parent, "name": folder.name, "out": checkpoint}
            raise RemediableError(
                reason.format(**{key: shlex.quote(str(one)) for key, one in places.items()})
            )
    if main := next((name for name in (METADATA, DEEPSPEED) if name in names), None):
        return folder / main
    raise CheckpointError(
        f"it has shards, but no {METADATA} or {DEEPSPEED} by which to consolidate them; it may still be "
        "being written, or was copied without its hidden files"
    )
