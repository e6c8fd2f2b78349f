"""A state dict, saved as one more checkpoint of a run."""

from collections.abc import Callable, Mapping
from pathlib import Path

from torch import Tensor, nn

from neural_coherence._checkpoints import Checkpoint, SavedRun
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import copy_file, drafted
from neural_coherence._results.notes import Kind, Note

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
    saved: SavedRun,
    state: Mapping[str, Tensor],
    like: Checkpoint,
    model: nn.Module,
    out: Path,
    check: Callable[[dict[str, Tensor]], None] | None = None,
) -> None:
    """`out` becomes a copy of `like` with `state` in the place of its weights. Nothing is replaced.

    Args:
        check: Given the weights as they are read back. If it raises `CheckpointError`, nothing is left.
    """
    try:
        with drafted(out) as draft, saved.opened(like, model, whole=True) as stored:
            stored.write(state, model, draft)
            for pattern in _SAVED_ONCE if draft.is_dir() else ():
                for file in saved.folder.glob(pattern) if saved.folder else ():
                    if file.is_file() and not (draft / file.name).exists():
                        copy_file(file, draft / file.name)
            if check:
                with saved.opened_at(draft, model) as written:
                    check(written.fetch(model).state())
    except CheckpointError as error:
        raise CoherenceError(f"Cannot write {out} in the format of {like.path}: {error}.") from error


def format_notes(like: Checkpoint, out: Path) -> list[Note]:
    """Some loaders go by a file's suffix."""
    original = Path(like.path)
    if out.is_dir():
        return [Note(Kind.FORMAT, f"{out} is a folder, as the run's checkpoints are.")] * bool(out.suffix)
    is_mislabelled = (original.suffix == ".safetensors") != (out.suffix == ".safetensors")
    return [
        Note(Kind.FORMAT, f"{out} has the format of {original.name}, whatever its name.")
    ] * is_mislabelled
