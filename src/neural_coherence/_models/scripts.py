"""A Python file that the user names, as in `--model FILE.py:factory`."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from neural_coherence._errors import CoherenceError


@contextmanager
def imported(path: Path, defining: str) -> Iterator[ModuleType]:
    """The file as a module. Meanwhile it can import its neighbours, as it does when run as a script."""
    # The name is fixed by the file's, as that of an import is, but cannot shadow a real module.
    spec = importlib.util.spec_from_file_location(f"_ncoh_script_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise CoherenceError(f"The Python file {path} does not exist. Write FILE.py:function.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.absolute().parent))
    try:
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            raise CoherenceError(f"Importing {path} raised {type(error).__name__}: {error}") from error
        if not hasattr(module, defining):
            raise CoherenceError(f"{path} does not define {defining}. Name one of its functions.")
        yield module
    finally:
        sys.path.remove(folder)
