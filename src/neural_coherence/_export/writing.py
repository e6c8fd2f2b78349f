"""A state dict, saved as one more checkpoint of a run."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from neural_coherence._display.files import drafted
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._readers.runs import Checkpoint, Run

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
    run: Run, state: Mapping[str, Tensor], like: Checkpoint, model: nn.Module, out: Path
) -> None:
    """`out` becomes a copy of `like` with `state` in the place of its weights. Nothing is replaced."""
    try:
        with drafted(out) as draft, run.opened(like, model, whole=True) as saved:
            saved.write(state, model, draft)
            for pattern in _SAVED_ONCE if draft.is_dir() else ():
                for file in run.folder.glob(pattern) if run.folder else ():
                    if file.is_file() and not (draft / file.name).exists():
                        shutil.copyfile(file, draft / file.name)
    except CheckpointError as error:
        raise CoherenceError(f"Cannot write {out} in the format of {like.path}: {error}.") from error
