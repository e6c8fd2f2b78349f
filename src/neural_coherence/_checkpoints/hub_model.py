"""One published model, fetched into the hub's cache so that it opens as any checkpoint does."""

import re
from collections.abc import Sequence
from pathlib import Path

from neural_coherence._aliases import ALIASES
from neural_coherence._checkpoints.trainers.hub import SCHEME, reaching
from neural_coherence._errors import require
from neural_coherence._settings import AnyPath

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([^*?\[]+))?")
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.md", "LICENSE*"]
_OLDER_WEIGHTS = ["pytorch_model*.bin", "adapter_model.bin"]


class Published(list[AnyPath]):
    """A list of one checkpoint, which goes by its name on the hub."""

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__([folder])
        self.name = ALIASES[str(folder)] = name


def fetched_if_published(location: AnyPath | Sequence[AnyPath]) -> AnyPath | Sequence[AnyPath]:
    """The local folder of `hf://org/name[@REVISION]`, or of an `org/name` that is no path."""
    if not isinstance(location, str) or not (named := _NAME.fullmatch(location.removeprefix(SCHEME))):
        return location
    if not location.startswith(SCHEME) and Path(location).parent.exists():
        return location
    hub, (repository, revision) = require("huggingface_hub", "transformers"), named.groups()
    with reaching(f"{location} is no file or folder, and cannot be fetched from the hub"):
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=_FILES))
        if not any(folder.glob("*.safetensors")):
            hub.snapshot_download(repository, revision=revision, allow_patterns=_OLDER_WEIGHTS)
    return Published(SCHEME + location.removeprefix(SCHEME), folder)
