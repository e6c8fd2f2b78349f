"""What the layout of a folder says: which images only annotate others, and which folders are classes."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
_IMAGES = {"image", "images", "img", "imgs", "jpegimages", "rgb", "leftimg8bit"}
_ANNOTATIONS = {
    *("mask", "masks", "annotation", "annotations", "ann", "label", "labels", "depth", "depths", "gt"),
    *("groundtruth", "seg", "segmentation", "segmentations", "segmentationclass", "segmentationobject"),
    *("trimap", "trimaps", "gtfine", "labelids", "instanceids"),
}


def without_annotations(files: Sequence[str]) -> list[str]:
    """Leave out each mask or depth map that has the name of one of the other images."""
    root = len(os.path.commonprefix(list(files)).rpartition(os.sep)[0])  # noqa: RUF071 (cut at a separator)
    words = cache(_words)
    originals: dict[tuple[str, ...], set[str]] = {}
    suspects = []
    for file in files:
        folder, _, name = file[root:].rpartition(os.sep)
        stem = _words(name.rpartition(".")[0])
        key = tuple(word for word in stem if word not in _ANNOTATIONS and word not in _IMAGES)
        if _ANNOTATIONS.isdisjoint((*words(folder), *stem)):
            originals.setdefault(key, set()).add(folder)
        else:
            suspects.append((file, folder, key))

    def annotates(folder: str, original: str) -> bool:
        # The name alone is no proof: `face` and `face_mask` are classes, and both may count from 0.png.
        is_plain = not (_ANNOTATIONS - {"mask"}).isdisjoint(Path(folder.lower()).parts)
        return is_plain or folder == original or not _IMAGES.isdisjoint(words(original))

    dropped = {
        file
        for file, folder, key in suspects
        if any(annotates(folder, one) for one in originals.get(key, ()))
    }
    return [file for file in files if file not in dropped]


def class_folders(root: str, folders: Sequence[str]) -> dict[str, str]:
    """The class of each folder: its first level below any `train` and `val`, or `images`. Empty if none."""
    parts = {folder: Path(folder).relative_to(root).parts for folder in dict.fromkeys(folders)}
    while True:
        names = {own[0] for own in parts.values() if own}
        splits = [name for name in names if _is_made_of(name, _SPLITS)]
        if not names or not (len(splits) > 1 or all(_is_made_of(name, _SPLITS | _IMAGES) for name in names)):
            return {folder: own[0] if own else "" for folder, own in parts.items()}
        parts = {folder: own[1:] for folder, own in parts.items()}


def _is_made_of(name: str, known: set[str]) -> bool:
    """As are `val2017` and `test_images`, but not `train_station`."""
    words = set(re.findall("[a-z]+", name.lower()))
    return name.lower() in known or (bool(words & known) and words <= known | _IMAGES | {"set", "data"})


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())
