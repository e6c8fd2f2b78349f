"""The runs in a folder of runs: a sweep's trials, or the versions of one experiment."""

from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from os.path import commonprefix
from pathlib import Path

from neural_coherence._checkpoints.checkpoint_file import CheckpointFile
from neural_coherence._checkpoints.discovery import NotOneRunError, arranged, files_in
from neural_coherence._checkpoints.steps import candidate_steps, distinct, homes_of, is_step_folder
from neural_coherence._checkpoints.trainers import is_series
from neural_coherence._errors import CoherenceError
from neural_coherence._urls import TransferError, as_path

Location = str | list[str]


class SeveralRunsError(NotOneRunError):
    """A folder of runs. It carries them, so that who wants them need not read the folder again."""

    runs: dict[str, Location]


def runs_in(folder: object, trust_pickle: bool = False) -> dict[str, Location]:
    """The runs by short, unique names, each as `open_run` takes it. Empty unless there are several.

    A run is the largest folder whose checkpoints are one series. Its name is its path, less the start
    that all runs share.
    """
    if not isinstance(folder, str | PathLike) or is_series(folder) or not (root := as_path(folder)).is_dir():
        return {}
    try:
        files = [one for one in files_in(root, trust_pickle) if not one.problem or one.has_remedy]
    except TransferError:
        raise
    except CoherenceError:  # opening it as one run says why
        return {}
    found = _split(root, files, trust_pickle)
    # A link such as `latest` is a second name of a run.
    real = {place.resolve(): place for place in sorted(found, key=lambda place: not place.is_symlink())}
    parts = {place: place.relative_to(root).parts for place in found if real[place.resolve()] == place}
    if len(parts) < 2:
        return {}
    shared = len(commonprefix(list(parts.values())))  # noqa: RUF071 (of tuples)
    return {"/".join(names[shared:]) or ".": found[place] for place, names in parts.items()}


def _split(folder: Path, files: Sequence[CheckpointFile], trust_pickle: bool) -> dict[Path, Location]:
    """By their folders. One that is no run and cannot be split is left for `open_run` to refuse."""
    if all(one.problem for one in files):
        return {folder: str(folder)}
    try:
        arranged(folder, files, trust_pickle)
        return {folder: str(folder)}
    except NotOneRunError:
        pass
    by_child = defaultdict(list)
    for one, home in zip(files, homes_of(files), strict=True):
        is_model = one.path != folder and one.path.is_dir() and not is_step_folder(one.path)
        is_below = is_model or folder.absolute() in home.parents
        by_child[folder / one.path.relative_to(folder).parts[0] if is_below else folder].append(one)
    found: dict[Path, Location] = {}
    # Without steps, what lies loose beside the runs is their starting point, or a product of theirs.
    own = [one for one in by_child.pop(folder, []) if not one.problem]
    if max(map(distinct, candidate_steps(own))) > 1:
        try:
            found[folder] = [str(one.path) for one in arranged(folder, own, trust_pickle).files]
        except NotOneRunError:
            return {folder: str(folder)}
    for child, inside in by_child.items():
        found |= _split(child, inside, trust_pickle)
    return found or {folder: str(folder)}
