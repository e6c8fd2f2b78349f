"""Find the checkpoints of one run, in order, and say why each other candidate was left out."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from neural_coherence._checkpoints.checkpoint_file import CheckpointFile, open_checkpoint, read_facts
from neural_coherence._checkpoints.contents import found_in
from neural_coherence._checkpoints.folders import FOLDER_PARTS, FOLDER_WEIGHTS
from neural_coherence._checkpoints.ranks import RANK_FILES, split_folders
from neural_coherence._checkpoints.records import Skipped
from neural_coherence._checkpoints.steps import (
    EPOCH_WORDS,
    RANK,
    STEP_FOLDER,
    STEP_WORDS,
    SUFFIXES,
    candidate_steps,
    distinct,
    families,
    homes_of,
    is_step_folder,
    labelled_number,
)
from neural_coherence._display.text import first_of
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._files import walk
from neural_coherence._results.notes import Kind, Note
from neural_coherence._settings import AnyPath
from neural_coherence._urls import as_path

MAX_CHECKPOINTS = 10_000
MAX_FILES = 200_000
MAX_DEPTH = 8

# Names that a trainer writes to again and again. With a number in it, "best" is a name like any other.
_ALIAS = re.compile(
    r"(recovery|tmp)\b.*|(\D*[-_.])?(last|latest|best|final)([-_.]\D*)?(-v\d+\.ckpt)?|checkpoint\.\D+"
)
_BY_SCORE = re.compile(r"best|(acc|accuracy|loss|score)[-_=]*#", re.IGNORECASE)
_AVERAGE = re.compile(r"avg|average|mean|soup|swa|merged", re.IGNORECASE)


class NotOneRunError(CoherenceError):
    """A folder's checkpoints cannot be put into one order of training."""


@dataclass(frozen=True)
class Series:
    files: Sequence[CheckpointFile]  # oldest first
    steps: Sequence[int]
    root: Path | None = None  # the run's folder, unless it was given as a list
    skipped: Sequence[Skipped] = ()
    notes: Sequence[Note] = ()
    name: str | None = None  # on the hub, of a sole checkpoint that lies in the hub's cache


def find_series(location: AnyPath | Sequence[AnyPath], trust_pickle: bool) -> Series:
    if not isinstance(location, str | os.PathLike):
        return _from_list(location, trust_pickle)
    path = as_path(location)
    if not path.exists():
        raise CoherenceError(f"{path} does not exist. Pass a run's folder, or hf://org/name for the hub.")
    if not path.is_dir():
        return _from_list([path], trust_pickle)
    return arranged(path, files_in(path, trust_pickle), trust_pickle)


def _from_list(entries: Sequence[AnyPath], trust_pickle: bool) -> Series:
    """Every entry stays, in the caller's order; an unreadable one fails when it is read."""
    if not entries:
        raise CoherenceError("The list holds no checkpoints.")
    files = _read_all(list(map(_checkpoint_path, entries)), "The list", trust_pickle)
    for candidate in candidate_steps(files):
        steps = [step for step in candidate if step is not None]
        if len(steps) == len(files) and all(a < b for a, b in pairwise(steps)):
            return Series(files, steps)
    note = "The listed checkpoints have no increasing steps, so they are numbered from 0 in the order given."
    return Series(files, range(len(files)), notes=[Note(Kind.STEPS, note)])


def files_in(root: Path, trust_pickle: bool) -> list[CheckpointFile]:
    if not (paths := sorted(_candidates(root))):
        raise CoherenceError(
            f"{root} holds no checkpoints. Found there: {found_in(root)}. Pass the folder that the trainer "
            "wrote to, with its .pt, .pth, .pth.tar, .ckpt or .safetensors files or its checkpoints' folders."
        )
    return _read_all(paths, str(root), trust_pickle)


def arranged(root: Path, files: Sequence[CheckpointFile], trust_pickle: bool) -> Series:
    """The one run that `files` are. Raises `NotOneRunError` if they are not."""
    reasons = {one.path: one.problem for one in files if one.problem}  # for leaving a file out

    def remaining() -> list[CheckpointFile]:
        return [one for one in files if one.path not in reasons]

    reasons |= _aliases(root, remaining())
    reasons |= _strays(remaining())
    reasons |= _second_savers(remaining(), trust_pickle)
    usable = remaining()

    steps = max(candidate_steps(usable), key=distinct)
    if all(step is None for step in steps):
        if len(usable) > 1:
            _check_one_run(root, usable)
            raise NotOneRunError(
                f"The checkpoints in {root} ({first_of([one.path.name for one in usable], 3)}) have no step, "
                "stored or in their names. Number the files, or pass them as a list in training order."
            )
        steps = [0]
    _check_one_run(root, [one for one, step in zip(usable, steps, strict=True) if step is not None])

    by_step: dict[int, CheckpointFile] = {}
    # Of two files at one step, the one with the plainer name stays.
    for one, step in sorted(zip(usable, steps, strict=True), key=lambda pair: _plainness(pair[0].path)):
        if step is None:
            reasons[one.path] = "it has no step, stored or in its name"
        elif (first := by_step.setdefault(step, one)) is not one:
            if _sample(first, trust_pickle) != _sample(one, trust_pickle):
                raise _clash(root, first.path, one.path, step)
            reasons[one.path] = f"a copy of {first.path.name}"
    order = sorted(by_step)
    skipped = [Skipped(str(path), reasons[path]) for path in sorted(reasons, key=str)]
    return Series([by_step[step] for step in order], order, root.absolute(), skipped)


def _clash(root: Path, first: Path, second: Path, step: int) -> NotOneRunError:
    found = f"{first.relative_to(root)} and {second.relative_to(root)} have different weights at step {step}"
    if RANK.sub("", str(first)) == RANK.sub("", str(second)):
        return NotOneRunError(f"{root} is split by rank: {found}. Consolidate each step into one file.")
    return NotOneRunError(
        f"{root} holds more than one run: {found}. Move one run away, or pass its files as a list."
    )


def _read_all(paths: Sequence[Path], where: str, trust_pickle: bool) -> list[CheckpointFile]:
    if len(paths) > MAX_CHECKPOINTS:
        raise CoherenceError(f"{where} holds over {MAX_CHECKPOINTS:,} checkpoints. Pass a list of fewer.")
    files = [read_facts(path, trust_pickle) for path in paths]
    if all(one.problem for one in files):
        reasons = [f"  {one.path}: {one.problem}" for one in files[:5]]
        raise CoherenceError("\n".join([f"{where} holds no checkpoints that can be read:", *reasons]))
    return files


def _checkpoint_path(entry: AnyPath) -> Path:
    if not isinstance(entry, str | os.PathLike):
        raise CoherenceError(f"A list of checkpoints holds paths, not {type(entry).__name__}.")
    path = as_path(entry)
    adapters = [config.parent for config in path.glob("*/adapter_config.json")]
    if len(adapters) == 1 and not any((path / name).exists() for name in FOLDER_WEIGHTS):
        return adapters[0]  # PEFT saves a named adapter in a folder of that name
    # What `save_pretrained` wrote means nothing without its config, so its folder is the checkpoint.
    configs = ((path.parent / name).exists() for name in ("config.json", "adapter_config.json"))
    return path.parent if path.name in FOLDER_WEIGHTS and any(configs) else path


def _aliases(root: Path, files: Sequence[CheckpointFile]) -> dict[Path, str]:
    """Where there is nothing else, they are the run."""
    holders = {folder for one in files for folder in one.path.parents}  # a final model lies in the run's
    aliases = [one.path for one in files if one.path in holders or _is_alias(one.path.relative_to(root))]
    return dict.fromkeys(aliases, "an alias that the trainer overwrites") if len(aliases) < len(files) else {}


def _strays(files: Sequence[CheckpointFile]) -> dict[Path, str]:
    """An average is a copy of a checkpoint with other weights: it has that step, under a name of its own."""
    names, steps = families(files), max(candidate_steps(files)[:2], key=distinct)
    sizes = Counter(names)
    main = max(sizes, key=lambda name: (sizes[name] > 1 and not _AVERAGE.search(name), sizes[name]))
    members = list(zip(files, steps, names, strict=True))
    series = {step: one.path for one, step, name in members if name == main and step is not None}
    if len(series) < sizes[main]:  # what is stored does not tell the checkpoints apart
        return {}
    return {
        one.path: f"a copy or an average: it has the step of {series[step].name} under another kind of name"
        for one, step, name in members
        if name != main and step in series and (sizes[name] == 1 < sizes[main] or _AVERAGE.search(name))
    }


def _second_savers(files: Sequence[CheckpointFile], trust_pickle: bool) -> dict[Path, str]:
    """One saver may count epochs and another batches. Where only names number them, the fullest counts."""
    *labelled, counters = candidate_steps(files)
    if distinct(counters) <= max(map(distinct, labelled)) or len(set(homes_of(files))) > 1:
        return {}
    savers = defaultdict(list)
    for one, name, step in zip(files, families(files), counters, strict=True):
        if step is not None:
            savers[name].append(one)

    def kind(name: str) -> tuple[bool, ...]:
        units = (
            labelled_number(name.replace("#", "0"), words) is None for words in (STEP_WORDS, EPOCH_WORDS)
        )
        return not _BY_SCORE.search(name), *units

    main = max(savers, key=lambda name: (len(savers[name]), kind(name)))
    reason = f"a second saver's, which may count in another way than that of {savers[main][0].path.name}"
    return {
        one.path: reason
        for name, own in savers.items()
        if name != main
        if kind(name) != kind(main)
        or _sample(own[-1], trust_pickle) in (_sample(other, trust_pickle) for other in savers[main])
        for one in own
    }


def _candidates(root: Path) -> Iterator[Path]:
    seen = 0
    for folder, folders, files in walk(root):
        seen += len(folders) + len(files)
        if seen > MAX_FILES:
            raise CoherenceError(f"{root} holds over {MAX_FILES:,} files. Pass the folder of one run.")
        loose = [
            name
            for name in files
            if name.lower().endswith(SUFFIXES)
            and not (name.startswith(".") or name in FOLDER_WEIGHTS or FOLDER_PARTS.fullmatch(name))
        ]
        has_weights = any(name in files for name in FOLDER_WEIGHTS)
        is_one_checkpoint = any(map(RANK_FILES.fullmatch, files)) or (
            (folder.suffix == ".ckpt" and (folder != root or split_folders(folder)))
            or (is_step_folder(folder) and (split_folders(folder) or (has_weights and folder != root)))
            or (not loose and not folders and re.fullmatch(r"checkpoint-\d+", folder.name))
        )
        if has_weights or is_one_checkpoint:
            yield folder
        if not is_one_checkpoint:
            yield from (folder / name for name in loose)
        descend = not is_one_checkpoint and len(folder.parts) - len(root.parts) < MAX_DEPTH
        folders[:] = [name for name in folders if descend and not name.startswith(".") and name != "wandb"]


def _is_alias(relative: Path) -> bool:
    """`best.pt` and `best/model.pt` are aliases, but `epoch_3/checkpoint.pt` and `best/3.pt` are not."""
    parts = [part.lower() for part in relative.parts]
    if len(parts) > 1 and STEP_FOLDER.fullmatch(parts[-2]):
        return False
    named = parts[-1:] if re.search(r"\d", relative.name) else parts[-2:]
    return any(_ALIAS.fullmatch(part) for part in named)


def _plainness(path: Path) -> tuple[bool, bool, int]:
    return path.is_symlink(), bool(re.search("milestone|best|last", path.name)), len(path.name)


def _sample(one: CheckpointFile, trust_pickle: bool) -> list[str]:
    """The first values of each tensor: enough to tell a copy from another run's. As text, NaN equals NaN."""
    try:
        with open_checkpoint(one.path, trust_pickle) as shards:
            return [
                repr(file.read(stored._replace(shape=(min(stored.span, 64),), stride=(1,))).tolist())
                for file in shards.values()
                for _, stored in sorted(file.weights.raw.items())
            ]
    except CheckpointError as error:
        raise CoherenceError(f"{one.path} changed while the run was opened. Try again.") from error


def _check_one_run(root: Path, files: Sequence[CheckpointFile]) -> None:
    homes = Counter(homes_of(files))
    if len(homes) > 1:
        listed = [f"  {home} ({count} saved)" for home, count in sorted(homes.items())]
        raise NotOneRunError("\n".join([f"{root} holds {len(homes)} runs. Pass one of:", *listed[:20]]))
