"""A checkpoint's place in training: the step stored in it, else the number in its name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from neural_coherence._checkpoints.checkpoint_file import CheckpointFile
from neural_coherence._checkpoints.folders import FOLDER_PARTS

STEP_WORDS = ("global_step", "global_steps", "step", "steps", "iteration", "iter", "num_updates")
EPOCH_WORDS = ("epoch", "epochs", "ep")
SUFFIXES = (".pt", ".pth", ".pth.tar", ".pt.tar", ".ckpt", ".safetensors", ".bin")
# A folder that is part of one checkpoint's name. Lightning makes one of a "/" in a metric's name.
STEP_FOLDER = re.compile(
    r"\d{1,7}|(.*[-_])?(checkpoint|ckpt|epoch|step|iter|iteration)[-_=]?\d+.*|.*=[\d.]+-[a-z_]+"
)

_PLAIN_STEP = re.compile(r"(checkpoint|ckpt|epoch|(global_)?step|iter|iteration)[-_=]?\d+")
RANK = re.compile(r"rank[-_]?\d+")
_NUMBER = re.compile(r"\d+\.\d+|\d+")
_COPY_SUFFIX = re.compile(r"-v\d+(?=\.\w+$)")  # Lightning's mark for a name that was taken

Steps = list[int | None]


def candidate_steps(files: Sequence[CheckpointFile]) -> list[Steps]:
    """Each way to number the checkpoints, the most trustworthy first: two stored ones, then by name."""
    names = _names(files)
    return [
        [_stored_number(one, STEP_WORDS) for one in files],
        [_stored_number(one, EPOCH_WORDS) for one in files],
        [labelled_number(name, STEP_WORDS) for name in names],
        [labelled_number(name, EPOCH_WORDS) for name in names],
        _counters([RANK.sub("", name) for name in names]),
    ]


def distinct(steps: Steps) -> int:
    return len(set(steps) - {None})


def families(files: Sequence[CheckpointFile]) -> list[str]:
    """For each checkpoint, what its name has in common with the others of its series."""
    return [_NUMBER.sub("#", name) for name in _names(files)]


def homes_of(files: Sequence[CheckpointFile]) -> list[Path]:
    """For each checkpoint, the folder in which its siblings are."""
    parents = [one.path.absolute().parent for one in files]
    homes = {parent: _home(parent) for parent in set(parents)}
    return [homes[parent] for parent in parents]


def is_step_folder(folder: Path) -> bool:
    """Tells one checkpoint's folder from a run that is named like a step: a job's number, `lr1_epoch30`."""
    return bool(STEP_FOLDER.fullmatch(folder.name.lower())) and not _is_run(folder)


def _is_run(folder: Path) -> bool:
    numbered = (
        entry
        for entry in folder.glob("*[0-9]*")
        if not FOLDER_PARTS.fullmatch(entry.name)
        and _NUMBER.search(RANK.sub("", entry.name))
        and (entry.name.endswith(SUFFIXES) or STEP_FOLDER.fullmatch(entry.name))
    )
    return len(list(islice(numbered, 2))) == 2 or (folder / ".hydra").exists()


def epoch_of(file: CheckpointFile) -> int | None:
    stored = _stored_number(file, EPOCH_WORDS)
    return labelled_number(file.path.name, EPOCH_WORDS) if stored is None else stored


def _stored_number(file: CheckpointFile, words: Sequence[str]) -> int | None:
    values = (file.facts.get(word) for word in words)
    return next((int(v) for v in values if isinstance(v, int | float) and float(v).is_integer()), None)


def labelled_number(name: str, words: Sequence[str]) -> int | None:
    """3 for `epoch=3`, 2500 for `step_2.5k`."""
    found = re.search(rf"(?<![a-z])(?:{'|'.join(words)})[-_= ]?(?:(\d+(?:\.\d+)?)k\b|(\d+))", name.lower())
    if found is None:
        return None
    return round(1000 * float(found[1])) if found[1] else int(found[2])


def _home(folder: Path) -> Path:
    if _PLAIN_STEP.fullmatch(folder.parent.name) and not _is_run(folder) and not _is_run(folder.parent):
        folder = folder.parent  # as in iter_100/mp_rank_00/model.pt
    while is_step_folder(folder):
        folder = folder.parent
    return folder


def _names(files: Sequence[CheckpointFile]) -> list[str]:
    pairs = zip(files, homes_of(files), strict=True)
    return [_COPY_SUFFIX.sub("", str(one.path.absolute().relative_to(home))) for one, home in pairs]


def _counters(names: Sequence[str]) -> Steps:
    """Among names that differ only in their numbers, the whole number that differs the most."""
    by_family = defaultdict(list)
    for position, name in enumerate(names):
        by_family[_NUMBER.sub("#", name)].append(position)
    steps: Steps = [None] * len(names)
    for members in by_family.values():
        if len(members) == 1 and len(by_family) < len(names):
            continue  # a stray file beside the series, such as resnet50.pth
        columns = zip(*(_NUMBER.findall(names[member]) for member in members), strict=True)
        whole = [column for column in columns if all(map(str.isdigit, column))]
        if whole:
            counter = whole[-1] if len(members) == 1 else max(whole, key=lambda column: len(set(column)))
            for member, number in zip(members, counter, strict=True):
                steps[member] = int(number)
    return steps
