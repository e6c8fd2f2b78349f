"""A training's folder: the stored result, and the weights that may yet be picked.

    trajectories.ncoh
    .weights-TRAINING/step-STEP-READING.safetensors

TRAINING is a random name that resumes inherit, so no other training's files are ever touched. READING
tells apart two attempts at one step. The dot keeps a sweep of the run from taking these for its own.
"""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from neural_coherence._errors import CoherenceError, StoreError
from neural_coherence._measure.history import Record
from neural_coherence._store import Arrays, Entry, Header, Store

RESULT = "trajectories.ncoh"

_OURS = re.compile(r"step--?\d+-[0-9a-f]{8}(\.safetensors)?(\.partial)?")


class Archive:
    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self._suffix = folder.expanduser().absolute(), suffix
        self.training = uuid.uuid4().hex[:8]
        self.stored: set[str] = set()  # the readings that the result is known to hold

    def check(self) -> None:
        """Fail now if the folder cannot be written, or something else has the result's name."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise CoherenceError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        with closing(Store(self.folder / RESULT)) as store:
            store.keys()

    def strangers(self) -> list[Path]:
        """The weights that other trainings left here."""
        return sorted(set(self.folder.glob(".weights-*")) - {self._weights})

    def kept(self, records: Sequence[Record]) -> dict[int, str]:
        """The paths of those whose weights are here, by step."""
        present = {path.name for path in self._files()}
        return {one.step: str(self._path(one)) for one in records if self._name(one) in present}

    def keep(self, wanted: Sequence[Record], newest: Record, write: Callable[[Path], None]) -> None:
        """Hold the weights of `wanted` and no others. Deletes first, so that a budget is never exceeded."""
        staying = set(map(self._path, wanted))
        # The same reading need not mean the same weights, so the newest is always written afresh.
        for path in set(self._files()) - (staying - {self._path(newest)}):
            _remove(path)
        if self._path(newest) in staying:
            self._put(self._path(newest), write)

    def store(self, header: Header, entries: Sequence[Entry]) -> None:
        """Old steps lose their paths, so the whole list is written each time. Their readings need not be."""
        path = self.folder / RESULT
        with closing(Store(path)) as store:
            store.write(header, entries, known=self.stored if path.exists() else ())
        self.stored = {entry.key for entry in entries if entry.key}

    def readings(self, keys: set[str], before: Path) -> dict[str, Arrays]:
        """Those of `keys` that are found here, or in the folder that the training used `before`."""
        found: dict[str, Arrays] = {}
        for folder in dict.fromkeys((self.folder, before)):
            with suppress(StoreError), closing(Store(folder / RESULT)) as store:
                found |= {key: store.reading(key) for key in (keys - found.keys()) & store.keys()}
        return found

    def inherit(self, records: Sequence[Record], before: Path) -> None:
        """Take over the weights from the folder used `before`, which stays as it is."""
        for record in records:
            ours = self._path(record)
            theirs = before / ours.relative_to(self.folder)
            if theirs.exists() and not ours.exists():
                self._put(ours, partial(_duplicate, theirs))

    @property
    def _weights(self) -> Path:
        return self.folder / f".weights-{self.training}"

    def _name(self, record: Record) -> str:
        return f"step-{record.step}-{record.key[:8]}{self._suffix}"

    def _path(self, record: Record) -> Path:
        return self._weights / self._name(record)

    def _files(self) -> list[Path]:
        return [path for path in self._weights.glob("step-*") if _OURS.fullmatch(path.name)]

    def _put(self, path: Path, write: Callable[[Path], None]) -> None:
        """Whole or not at all."""
        draft = path.with_name(f"{path.name}.partial")
        self._weights.mkdir(parents=True, exist_ok=True)
        try:
            _remove(draft)
            write(draft)
            draft.rename(path)
        finally:
            _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _duplicate(original: Path, copy: Path) -> None:
    if original.is_dir():
        shutil.copytree(original, copy)
        return
    try:
        os.link(original, copy)  # takes no space
    except OSError:
        shutil.copyfile(original, copy)
