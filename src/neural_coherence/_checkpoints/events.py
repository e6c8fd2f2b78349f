"""The scalars in TensorBoard's event files."""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.scores import unreadable
from neural_coherence._errors import CoherenceError, require

EVENTS = "*tfevents*"
_MAX_SCALARS_BYTES = 1 << 16  # a longer record is an image or a graph
_FLOAT_TYPES = (1, 2)  # TensorFlow's numbers for float32 and float64
# Scripts keep one writer a split, and `add_scalars` one a curve, each in a folder of its own.
_SPLIT = re.compile(r"(.*_)?(train|training|val|valid|validation|eval|dev|test)(_[a-z]+)?", re.IGNORECASE)

Row = tuple[int, dict[str, float]]  # a step, and what one call logged at it


class SeveralLogsError(CoherenceError):
    """The logs in two folders are not those of one run and its resumption."""


@dataclass
class _File:
    path: Path
    started: float = 0.0
    rows: list[Row] = field(default_factory=list)


def read_events(paths: Iterable[Path]) -> list[Row]:
    """The rows of one run, oldest first, so that a resumed run's win.

    Raises:
        MissingExtraError: tensorboard is not installed.
        SeveralLogsError: The files are of several runs.
    """
    files = sorted((file for file in map(_read, paths) if file.rows), key=lambda file: file.started)
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.path.parent].append(file)
    by_split = defaultdict(list)
    for folder, own in by_folder.items():
        is_split = len(by_folder) > 1 and _SPLIT.fullmatch(folder.name)
        by_split[f"{folder.name}/" if is_split else ""].append(own)
    return [
        (step, {split + name: value for name, value in row.items()})
        for split, logs in by_split.items()
        for step, row in _continued(logs)
    ]


def _continued(logs: Sequence[Sequence[_File]]) -> Iterator[Row]:
    """Each of `logs` is one folder's. A later folder belongs to the run only if it starts further on."""
    seen, kept = -1, defaultdict[Path, list[Row]](list)
    for file in (file for log in logs for file in log):
        steps = {step for step, _ in file.rows}
        # One step again is an evaluation after training: maybe of other data, maybe of the best model.
        if len(steps) > 1 or min(steps) > seen:
            kept[file.path.parent] += file.rows
            seen = max(seen, *steps)
    for (before, earlier), (after, later) in pairwise(kept.items()):
        first, *rest = dict.fromkeys(step for step, _ in later)
        is_fresh = first <= earlier[0][0] or (rest and 2 * first <= rest[0])  # one interval from the start
        if is_fresh and first <= earlier[-1][0]:
            raise SeveralLogsError(f"{before} and {after} hold the TensorBoard logs of two runs.")
    return (row for rows in kept.values() for row in rows)


def _read(path: Path) -> _File:
    events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
    damaged = require("google.protobuf.message", "tensorboard").DecodeError
    file, last = _File(path), ""
    try:
        for event in map(events.Event.FromString, _records(path)):
            file.started = file.started or event.wall_time
            for name, value in _scalars(event):
                # Lightning ends with the epoch each row that it numbers itself.
                if last in ("", "epoch") or file.rows[-1][0] != event.step or name in file.rows[-1][1]:
                    file.rows.append((event.step, {}))
                file.rows[-1][1][last := name] = value
    except (damaged, OSError, ValueError) as error:
        raise unreadable(path) from error
    return file


def _records(path: Path) -> Iterator[bytes]:
    """TensorBoard's own reader sums every image's bytes in Python, which takes minutes for a usual log."""
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:  # a length and a checksum; another follows the record
            (length,) = struct.unpack_from("<Q", header)
            if length >> 31:
                raise ValueError("no record is that long")
            if length > _MAX_SCALARS_BYTES:
                file.seek(length + 4, io.SEEK_CUR)
            elif len(record := file.read(length + 4)) == length + 4:  # the last may be half-written
                yield record[:length]


def _scalars(event: Any) -> Iterator[tuple[str, float]]:
    for one in event.summary.value:
        if one.HasField("simple_value") and one.tag != "hp_metric":  # Lightning's placeholder
            yield one.tag, one.simple_value
        elif one.tensor.dtype in _FLOAT_TYPES and not one.tensor.tensor_shape.dim:
            yield (
                one.tag,
                float(require("tensorboard.util.tensor_util", "tensorboard").make_ndarray(one.tensor)),
            )
