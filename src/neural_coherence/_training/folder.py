"""A training's folder: the stored result, and the weights that may yet be picked.

    trajectories.ncoh                    the newest training's
    trajectories-TRAINING.ncoh           an earlier one's, set aside
    .weights-TRAINING/step-STEP-READING.safetensors

TRAINING is a random name that resumes inherit, so no other training's files are ever touched. A result
bears it in the keys of its readings. READING tells apart two attempts at one step. The dot keeps a sweep
of the run from taking the weights for its own.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from neural_coherence._errors import StoreError
from neural_coherence._files import drafted
from neural_coherence._results.entries import Arrays, Entry, Header
from neural_coherence._results.store import Store, UnusableFileError, make_folder, opened
from neural_coherence._training.history import Record

RESULT, RESULTS = "trajectories.ncoh", "trajectories*.ncoh"

_OURS = re.compile(r"step--?\d+-[0-9a-f]{8}(\.safetensors)?(\.partial)?|\.[0-9a-f]{32}\.partial")


class RecordingFolder:
    def __init__(self, path: Path, suffix: str) -> None:
        self.path, self._suffix = path.expanduser().absolute(), suffix
        self.training = _new_name()
        self.stored: set[str] = set()  # the readings that the result is known to hold
        self._resumed: set[str] = set()  # readings by which to know our result if it bears no name

    def resume(self, training: str, keys: set[str]) -> None:
        self.training, self.stored, self._resumed = training, set(), keys

    def check(self) -> None:
        """Fail now if the folder cannot be written, or something else has the result's name."""
        make_folder(self.path)
        with closing(Store(self.path / RESULT)) as store:
            store.keys()

    def weights_of(self, record: Record) -> Path:
        return self._weights / self._name(record)

    def kept(self, records: Sequence[Record]) -> dict[int, str]:
        """The paths of those whose weights are here, by step."""
        present = {path.name for path in self._files()}
        return {one.step: str(self.weights_of(one)) for one in records if self._name(one) in present}

    def prune(self, staying: Iterable[str]) -> None:
        for path in set(self._files()) - set(map(Path, staying)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def claim(self) -> Path | None:
        """Free the result's name for this training. Returns where another's result went."""
        result, ours, aside = self.path / RESULT, _aside(self.path, self.training), None
        if (owner := _owner(result)) not in (None, self.training, *self._resumed):
            aside = result.rename(_vacant(self.path, owner))
        if ours.exists() and not result.exists():
            ours.rename(result)
        return aside

    def store(self, header: Header, entries: Sequence[Entry]) -> None:
        """Old steps lose their paths, so the whole list is written each time. Their readings need not be."""
        path = _aside(self.path, self.training)  # there if a newer training began while this one runs
        path = path if path.exists() else self.path / RESULT
        known = {f"{key}@{self.training}" for key in self.stored if path.exists()}
        with closing(Store(path)) as store:
            store.write(header, [replace(one, key=f"{one.key}@{self.training}") for one in entries], known)
        self.stored = {entry.key for entry in entries if entry.key}

    def readings(self, keys: set[str], before: Path) -> dict[str, Arrays]:
        """Those of `keys` that are found here, or in the folder that the training used `before`."""
        found: dict[str, Arrays] = {}
        for path in {*self.path.glob(RESULTS), *before.glob(RESULTS)}:
            with suppress(StoreError), closing(Store(path)) as store:
                held = {key.partition("@")[0]: key for key in store.keys()}  # noqa: SIM118
                found |= {key: store.reading(held[key]) for key in (keys - found.keys()) & held.keys()}
        return found

    def inherit(self, records: Sequence[Record], before: Path) -> None:
        """Take over the weights from the folder used `before`, which stays as it is."""
        for record in records:
            ours = self.weights_of(record)
            theirs = before / ours.relative_to(self.path)
            if theirs.exists() and not ours.exists():
                with drafted(ours) as draft:
                    _duplicate(theirs, draft)

    @property
    def _weights(self) -> Path:
        return self.path / f".weights-{self.training}"

    def _name(self, record: Record) -> str:
        return f"step-{record.step}-{record.key[:8]}{self._suffix}"

    def _files(self) -> list[Path]:
        return [path for path in self._weights.glob("*") if _OURS.fullmatch(path.name)]


def relocate(old: Path, new: Path) -> None:
    """Move all recordings in `old`, and nothing else, to `new`. Calling it again finishes a broken move."""
    for path in list(old.glob(".weights-*/*")):
        if not (moved := new / path.relative_to(old)).exists():
            os.renames(path, moved)

    def followed(entry: Entry) -> Entry:
        moved = new.joinpath(*Path(entry.path or "").parts[-2:])
        return replace(entry, path=str(moved)) if _OURS.fullmatch(moved.name) and moved.exists() else entry

    for path in list(old.glob(RESULTS)):
        with suppress(StoreError), closing(Store(path)) as store:
            with opened(path) as (header, *_):
                entries = list(map(followed, store.listed()))
            store.write(header, entries, store.keys())
        os.renames(path, _vacant(new, _owner(path)) if (new / path.name).exists() else new / path.name)


def _new_name() -> str:
    return uuid.uuid4().hex[:8]


def _owner(result: Path) -> str | None:
    """The training that wrote it, or else its first reading's key. None if it holds nothing."""
    with closing(Store(result)) as store:
        if not store.keys():
            return None
        try:
            entries = store.listed()
        except UnusableFileError:
            return _new_name()
    # A result without the name in its keys may still show it in the paths of its weights.
    named = re.search(r"(?:@|\.weights-)([0-9a-f]{8})\b", str([(one.key, one.path) for one in entries]))
    return named[1] if named else entries[0].key


def _aside(folder: Path, training: str) -> Path:
    return folder / f"trajectories-{training[:8]}.ncoh"


def _vacant(folder: Path, training: str | None) -> Path:
    path = _aside(folder, training or _new_name())
    return _vacant(folder, None) if path.exists() else path


def _duplicate(original: Path, copy: Path) -> None:
    if original.is_dir():
        shutil.copytree(original, copy)
        return
    try:
        os.link(original, copy)  # takes no space
    except OSError:
        shutil.copyfile(original, copy)
