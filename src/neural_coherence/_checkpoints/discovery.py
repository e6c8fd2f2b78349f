"""Find the checkpoints of one run, in order, and say why each other candidate was left out."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import xxhash

from neural_coherence._checkpoints.records import Skipped
from neural_coherence._checkpoints.saved import (
    FOLDER_PARTS,
    FOLDER_WEIGHTS,
    CheckpointFile,
    open_checkpoint,
    read_facts,
)
from neural_coherence._checkpoints.steps import candidate_steps, distinct, family
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._results.notes import Kind, Note

MAX_CHECKPOINTS = 10_000
MAX_FILES = 200_000
MAX_DEPTH = 5

_SUFFIXES = (".pt", ".pth", ".pth.tar", ".pt.tar", ".ckpt", ".safetensors", ".bin")
# Names that a trainer writes to again and again. With a number in it, "best" is a name like any other.
_ALIAS = re.compile(
    r"(recovery|tmp)\b.*|(\D*[-_.])?(last|latest|best|final)([-_.]\D*)?(-v\d+\.ckpt)?|checkpoint\.\D+"
)
# A folder that is part of one checkpoint's name. Lightning makes one of a "/" in a metric's name.
_STEP_FOLDER = re.compile(
    r"\d{1,7}|(.*[-_])?(checkpoint|ckpt|epoch|step|iter|iteration)[-_=]?\d+.*|.*=[\d.]+-[a-z_]+"
)
_AVERAGE = re.compile(r"avg|average|mean|soup|swa|merged", re.IGNORECASE)


@dataclass(frozen=True)
class Series:
    saved: list[CheckpointFile]
    steps: list[int]
    skipped: list[Skipped]
    notes: list[Note]


def from_list(paths: Sequence[Path], trust_pickle: bool) -> Series:
    """Every entry stays, in the caller's order; an unreadable one fails when it is read."""
    _check_count(len(paths), "The list")
    saved = [read_facts(path, trust_pickle) for path in paths]
    if all(one.problem for one in saved):
        raise _nothing_usable("The list", [Skipped(str(one.path), one.problem or "") for one in saved])
    for candidate in candidate_steps(saved, names_of(saved)):
        steps = [step for step in candidate if step is not None]
        if len(steps) == len(saved) and all(a < b for a, b in pairwise(steps)):
            return Series(saved, steps, [], [])
    note = "The listed checkpoints have no increasing steps, so they are numbered from 0 in the order given."
    return Series(saved, list(range(len(saved))), [], [Note(Kind.STEPS, note)])


def from_folder(root: Path, trust_pickle: bool) -> Series:
    paths = sorted(_candidates(root))
    _check_count(len(paths), str(root))
    described = [read_facts(path, trust_pickle) for path in paths]
    skipped = [Skipped(str(one.path), one.problem) for one in described if one.problem]
    usable = [one for one in described if not one.problem]
    if not usable:
        raise _nothing_usable(str(root), skipped)

    holders = {folder for one in usable for folder in one.path.parents}  # a final model lies in the run's
    aliases = {one.path for one in usable if one.path in holders or _is_alias(one.path.relative_to(root))}
    if len(aliases) < len(usable):
        skipped += [Skipped(str(path), "an alias that the trainer overwrites") for path in aliases]
        usable = [one for one in usable if one.path not in aliases]

    strays = _strays(usable)
    skipped += [Skipped(str(path), reason) for path, reason in strays.items()]
    usable = [one for one in usable if one.path not in strays]

    steps = max(candidate_steps(usable, names_of(usable)), key=distinct)
    if all(step is None for step in steps):
        if len(usable) > 1:
            _check_one_run(root, usable)
            raise CoherenceError(
                f"The checkpoints in {root} have no step, stored or in their names. "
                "Number the files, or pass them as a list in training order."
            )
        steps = [0]
    _check_one_run(root, [one for one, step in zip(usable, steps, strict=True) if step is not None])

    by_step: dict[int, CheckpointFile] = {}
    # Of two files at one step, the one with the plainer name stays.
    for one, step in sorted(zip(usable, steps, strict=True), key=lambda pair: _plainness(pair[0].path)):
        if step is None:
            skipped.append(Skipped(str(one.path), "it has no step, stored or in its name"))
        elif (first := by_step.setdefault(step, one)) is not one:
            if _sample(first, trust_pickle) != _sample(one, trust_pickle):
                raise CoherenceError(
                    f"{root} holds more than one run: {first.path.relative_to(root)} and "
                    f"{one.path.relative_to(root)} have different weights at step {step}. "
                    "Move one run away, or pass its files as a list."
                )
            skipped.append(Skipped(str(one.path), f"a copy of {first.path.name}"))
    order = sorted(by_step)
    return Series([by_step[step] for step in order], order, sorted(skipped, key=lambda s: s.path), [])


def _strays(saved: Sequence[CheckpointFile]) -> dict[Path, str]:
    """An average is a copy of a checkpoint with other weights: it has that step, under a name of its own."""
    names = names_of(saved)
    families, steps = list(map(family, names)), max(candidate_steps(saved, names)[:2], key=distinct)
    sizes = Counter(families)
    main = max(sizes, key=lambda name: (sizes[name] > 1 and not _AVERAGE.search(name), sizes[name]))
    members = list(zip(saved, steps, families, strict=True))
    series = {step: one.path for one, step, name in members if name == main and step is not None}
    if len(series) < sizes[main]:  # what is stored does not tell the checkpoints apart
        return {}
    return {
        one.path: f"a copy or an average: it has the step of {series[step].name} under another kind of name"
        for one, step, name in members
        if name != main and step in series and (sizes[name] == 1 < sizes[main] or _AVERAGE.search(name))
    }


def homes_of(saved: Sequence[CheckpointFile]) -> list[Path]:
    """For each checkpoint, the folder in which its siblings are."""
    homes = {parent: _home(parent) for parent in {one.path.absolute().parent for one in saved}}
    return [homes[one.path.absolute().parent] for one in saved]


def _home(home: Path) -> Path:
    while _STEP_FOLDER.fullmatch(home.name.lower()) and not _holds_a_series(home):
        home = home.parent
    return home


def names_of(saved: Sequence[CheckpointFile]) -> list[str]:
    pairs = zip(saved, homes_of(saved), strict=True)
    return [str(one.path.absolute().relative_to(home)) for one, home in pairs]


def _holds_a_series(folder: Path) -> bool:
    """Tells a run that is named like a step (a job's number, `lr1_epoch30`) from one checkpoint's folder."""
    numbered = (
        entry
        for entry in folder.glob("*[0-9]*")
        if not FOLDER_PARTS.fullmatch(entry.name)
        and (entry.name.endswith(_SUFFIXES) or _STEP_FOLDER.fullmatch(entry.name))
    )
    return next(numbered, None) is not None and next(numbered, None) is not None


def _candidates(root: Path) -> Iterator[Path]:
    seen = 0
    for parent, folders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        seen += len(folders) + len(files)
        if seen > MAX_FILES:
            raise CoherenceError(f"{root} holds over {MAX_FILES:,} files. Pass the folder of one run.")
        loose = [
            name
            for name in files
            if name.lower().endswith(_SUFFIXES)
            and not (name.startswith(".") or name in FOLDER_WEIGHTS or FOLDER_PARTS.fullmatch(name))
        ]
        has_weights = any(name in files for name in FOLDER_WEIGHTS)
        is_one_checkpoint = folder != root and (
            folder.suffix == ".ckpt"
            or (has_weights and _STEP_FOLDER.fullmatch(folder.name) and not _holds_a_series(folder))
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
    if len(parts) > 1 and _STEP_FOLDER.fullmatch(parts[-2]):
        return False
    named = parts[-1:] if re.search(r"\d", relative.name) else parts[-2:]
    return any(_ALIAS.fullmatch(part) for part in named)


def _plainness(path: Path) -> tuple[bool, bool, int]:
    return path.is_symlink(), bool(re.search("milestone|best|last", path.name)), len(path.name)


def _sample(saved: CheckpointFile, trust_pickle: bool) -> int:
    """A digest of the first values of each tensor: enough to tell a copy from another run's file."""
    digest = xxhash.xxh3_64()
    try:
        with open_checkpoint(saved.path, trust_pickle) as files:
            for file in files.values():
                for _, stored in sorted(file.weights.raw.items()):
                    start = stored._replace(shape=(min(stored.span, 64),), stride=(1,))
                    digest.update(repr(file.read(start).tolist()).encode())
    except CheckpointError as error:
        raise CoherenceError(f"{saved.path} changed while the run was opened. Try again.") from error
    return digest.intdigest()


def _check_one_run(root: Path, saved: Sequence[CheckpointFile]) -> None:
    homes = Counter(homes_of(saved))
    if len(homes) > 1:
        listed = [f"  {home} ({count} saved)" for home, count in sorted(homes.items())]
        raise CoherenceError("\n".join([f"{root} holds {len(homes)} runs. Pass one of:", *listed[:20]]))


def _check_count(count: int, where: str) -> None:
    if count > MAX_CHECKPOINTS:
        raise CoherenceError(f"{where} holds over {MAX_CHECKPOINTS:,} checkpoints. Pass a list of fewer.")


def _nothing_usable(where: str, skipped: Sequence[Skipped]) -> CoherenceError:
    if not skipped:
        return CoherenceError(
            f"{where} holds no checkpoints. Pass the folder that the trainer wrote to, "
            "with its .pt, .pth, .pth.tar, .ckpt or .safetensors files or checkpoint-STEP folders."
        )
    reasons = [f"  {one.path}: {one.reason}" for one in skipped[:5]]
    return CoherenceError("\n".join([f"{where} holds no checkpoints that can be read:", *reasons]))
