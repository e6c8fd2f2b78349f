"""Each step of a benchmark is done once and kept, so that it resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Resumable:
    folder: Path

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(compute()))
            partial.replace(path)
        return json.loads(path.read_text())
