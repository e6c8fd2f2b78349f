"""A state dict, saved as one more checkpoint of a run."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from neural_coherence._checkpoints import Checkpoint, SavedRun
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import drafted

# A script may save these once, in the run's folder. All else that lies there is not the model's.
_SAVED_ONCE = (
    "config.json",
    "generation_config.json",
    "*processor_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*piece*.model",
    "*.spm",
    "chat_template.*",
)


def write_checkpoint(
    saved: SavedRun, state: Mapping[str, Tensor], like: Checkpoint, model: nn.Module, out: Path
) -> None:
    """`out` becomes a copy of `like` with `state` in the place of its weights. Nothing is replaced."""
    try:
        with drafted(out) as draft, saved.opened(like, model, whole=True) as stored:
            stored.write(state, model, draft)
            for pattern in _SAVED_ONCE if draft.is_dir() else ():
                for file in saved.folder.glob(pattern) if saved.folder else ():
                    if file.is_file() and not (draft / file.name).exists():
                        shutil.copyfile(file, draft / file.name)
    except CheckpointError as error:
        raise CoherenceError(f"Cannot write {out} in the format of {like.path}: {error}.") from error
