"""Files, folders and globs: which files are examples, and which reader each one needs."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

from neural_coherence._copies import filled, mirrored
from neural_coherence._errors import CoherenceError
from neural_coherence._examples.audio import AUDIO_SUFFIXES, open_audio
from neural_coherence._examples.files.arrays import ARRAY_SUFFIXES, list_array_file, read_array_example
from neural_coherence._examples.files.excerpts import list_excerpts
from neural_coherence._examples.files.folders import class_folders, without_annotations
from neural_coherence._examples.files.parquet import list_parquet
from neural_coherence._examples.files.text import list_json, list_lines, list_table, read_text
from neural_coherence._examples.listing import Listing, UnreadableError, concatenate
from neural_coherence._examples.pixels import IMAGE_SUFFIXES, open_image
from neural_coherence._urls import is_url

MAX_FILES = 2_000_000

_File = TypeVar("_File")
_IMAGE, _AUDIO = "image", "audio"
_MEDIA = dict.fromkeys(IMAGE_SUFFIXES, _IMAGE) | dict.fromkeys(AUDIO_SUFFIXES, _AUDIO)
_FILE_READERS: dict[str, Callable[[Path, str | None], Listing]] = {
    ".txt": lambda path, _: list_lines(path),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), list_json),
    **dict.fromkeys((".csv", ".tsv"), list_table),
    **dict.fromkeys(ARRAY_SUFFIXES, lambda path, _: list_array_file(path)),
}
_KINDS = (_IMAGE, _AUDIO, ".parquet", *_FILE_READERS)
# Inside a folder, a file of these kinds is one example.
_EXAMPLE_READERS: dict[str, Callable[[str], object]] = {
    _IMAGE: lambda path: open_image(filled(path)),
    _AUDIO: lambda path: open_audio(filled(path)),
    ".txt": lambda path: read_text(path).strip(),
    ".npy": read_array_example,
}


def as_paths(given: object) -> list[str]:
    """The paths that `given` names; none if it is something else, such as a list of sentences."""
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    if not isinstance(given, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in given):
        return []
    # A majority decides, so that a typo does not turn paths into text, nor a stray "a/b" text into paths.
    votes = [not isinstance(item, str) or _looks_like_path(item) for item in given[:100]]
    return [os.fspath(item) for item in given] if 2 * sum(votes) >= len(votes) else []


def list_paths(patterns: Sequence[str], text_column: str | None, roughly: bool = False) -> Listing:
    """`roughly`, large files of text are not read whole: that serves for a small sample without labels."""
    patterns = [mirrored(pattern, _KINDS) for pattern in patterns]  # images and audio come when they are read
    paths = _bounded((path for pattern in patterns for path in _expand(pattern)), patterns[0])
    parts = []
    for kind, group in groupby(paths, lambda path: None if Path(path).is_dir() else _kind(path)):
        if kind is None:
            parts += [_list_folder(folder, text_column, roughly) for folder in group]
        else:
            parts.append(_list_files(kind, list(group), text_column, roughly))
    return concatenate(parts)


def _list_files(kind: str, files: Sequence[str], text_column: str | None, roughly: bool) -> Listing:
    if roughly and (excerpts := list_excerpts(kind, files, text_column)):
        return excerpts
    if kind in (_IMAGE, _AUDIO):
        media, notes = _images_among(files) if kind == _IMAGE else (files, ())
        return Listing(
            len(media), lambda row: _EXAMPLE_READERS[kind](media[row]), media.__getitem__, (), notes
        )
    if kind == ".parquet":
        return list_parquet([Path(file) for file in files], text_column)
    if kind not in _FILE_READERS:
        raise CoherenceError(f"{files[0]} is not of a kind that can be read: {', '.join(_KINDS)}.")
    parts = []
    for path in map(Path, files):
        try:
            parts.append(_FILE_READERS[kind](path, text_column))
        except UnreadableError as error:
            raise CoherenceError(f"{path} is unreadable: {error}.") from error
    return concatenate(parts)


def _list_folder(folder: str, text_column: str | None, roughly: bool) -> Listing:
    # Sorted by class, then folder, then name, as torchvision's ImageFolder has them.
    found = sorted(_bounded(_walk(folder, "", frozenset()), folder))
    kinds = Counter(_kind(file) for _, _, file in found)
    if not (kind := _main_kind(kinds)):
        raise CoherenceError(f"{folder} holds no files of a kind that can be read: {', '.join(_KINDS)}.")
    files = [file for _, _, file in found if _kind(file) == kind]
    others = [f"{count} {other or 'unnamed'}" for other, count in kinds.most_common(6) if other != kind]
    notes = (f"Only the {kind} files in {folder} are read, not: {', '.join(others)}.",) if others else ()
    listing = (
        _list_classes(folder, kind, files)
        if kind in _EXAMPLE_READERS
        else _list_files(kind, files, text_column, roughly)
    )
    return replace(listing, notes=notes + listing.notes)


def _main_kind(kinds: Counter[str]) -> str | None:
    """Text and tables among images or audio are their annotations, and JSON beside anything its metadata."""
    for rivals in ((_IMAGE, _AUDIO), [kind for kind in _KINDS if kind != ".json"], [".json"]):
        if kinds[kind := max(rivals, key=kinds.__getitem__)]:
            return kind
    return None


def _list_classes(folder: str, kind: str, files: list[str]) -> Listing:
    """One example a file, labelled by its subfolder."""
    notes = (f"Each {kind} file in {folder} is one example.",) * (kind != _AUDIO)
    if kind == _IMAGE:
        files, notes = _images_among(files)
    homes = [os.path.dirname(file) for file in files]  # noqa: PTH120 (a Path for each file is slow)
    class_of = class_folders(folder, homes)
    tops = {entry.name for entry in _visible(folder) if entry.is_dir()}
    names = set(class_of.values()) - {""}
    # An empty folder beside the classes still has its number.
    classes = tuple(sorted(tops if names and names <= tops and not (kind == _IMAGE and notes) else names))
    labels = [class_of[home] if len(tops) > 1 and len(classes) > 1 else None for home in homes]
    read = _EXAMPLE_READERS[kind]
    return Listing(len(files), lambda row: (read(files[row]), labels[row]), files.__getitem__, classes, notes)


def _images_among(files: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    images = without_annotations(files)
    note = f"Left out {len(files) - len(images):,} masks or other annotations that are named after images."
    return images, (note,) * (len(images) < len(files))


def _walk(folder: str, top: str, above: frozenset[Path]) -> Iterator[tuple[str, str, str]]:
    """(first-level folder, folder, file) for every visible file. Links are followed, but not in circles."""
    real = Path(folder).resolve()
    if real in above:
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry.path, top or entry.name, above | {real})
        else:
            yield top, folder, entry.path


def _visible(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "Thumbs.db", "desktop.ini"):
                yield entry


def _expand(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)  # noqa: PTH111 (Path would turn "" into ".")
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a sentence too long to be a name)
        return [path]
    matches = sorted(_bounded(glob.iglob(path, recursive=True), pattern))  # noqa: PTH207 (absolute patterns)
    # A pattern such as photos/* also matches notes; one such as photos/** matches a folder and its files.
    main = _main_kind(Counter(map(_kind, matches)))
    wanted = {main} if main in (_IMAGE, _AUDIO) else set(_KINDS) - {".json"}
    matches = [match for match in matches if _kind(match) in wanted] or matches
    if not matches:
        hint = " Give text as a list of strings." if " " in pattern and _kind(pattern) not in _KINDS else ""
        raise CoherenceError(f"There is no such file or folder: {pattern[:200]!r}.{hint}")
    return matches


def _bounded(files: Iterable[_File], place: str) -> list[_File]:
    listed = list(islice(files, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise CoherenceError(f"{place} has more than the limit of {MAX_FILES:,} files. Give a part of it.")
    return listed


def _kind(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path for each of a million files is slow)
    return _MEDIA.get(suffix, suffix)


def _looks_like_path(text: str) -> bool:
    is_one_word = len(text.split()) == 1
    if "\n" in text or "://" in text:  # a web address may be the text to classify
        is_file = _kind(text.partition("?")[0]) in (_IMAGE, _AUDIO) or not text.startswith("http")
        return is_url(text) and is_one_word and is_file
    has_separator = "/" in text or os.sep in text
    return _kind(text) in _KINDS or (is_one_word and has_separator) or os.path.exists(text)  # noqa: PTH110
