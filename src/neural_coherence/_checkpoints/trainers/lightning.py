"""Lightning: `version_K/checkpoints/*.ckpt`, with its `metrics.csv` or TensorBoard's log one folder up."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from neural_coherence._checkpoints.checkpoint_file import CheckpointFile
from neural_coherence._checkpoints.event_scores import events_near, if_readable
from neural_coherence._checkpoints.events import EVENTS, read_events
from neural_coherence._checkpoints.score_tables import logged_rows
from neural_coherence._checkpoints.scores import History, Log, is_same
from neural_coherence._checkpoints.trainers.base import Trainer, section
from neural_coherence._results.metric_names import may_be_validation

_TABLE = "metrics.csv"
# A saver that counts steps or time writes before the validation, so its score is an earlier one's.
_SAVES_MIDWAY = re.compile(r"'every_n_train_steps': [1-9]|'train_time_interval': (?!None)")


class Lightning(Trainer):
    name = "Lightning"
    keep_more = "Lightning keeps only the last checkpoint; train with ModelCheckpoint(save_top_k=-1)."
    from_zero = True

    def wrote_this(self) -> bool:
        return "pytorch-lightning_version" in self.facts

    def validates_ema(self) -> bool:
        return self.files[-1].has_ema

    def read_log(self) -> Log:
        log = Log("the checkpoints", of_ema=self.validates_ema())
        by_file, log_files = defaultdict(list), cache(self._log_files)
        for one in self.files:
            by_file[log_files(one.path.absolute().parent)].append(one)
        for paths, files in by_file.items():
            metrics = _Metrics(())
            with if_readable(log):
                metrics = _Metrics(paths)
            if metrics.history and not metrics.are_of(files):
                log.disown(str(paths[0]))
                metrics = _Metrics(())
            elif metrics.history:
                log.source = _TABLE if paths[0].name == _TABLE else "the TensorBoard log"
            for one in files:
                for key, name, score in metrics.monitored_in(one):
                    log.monitor(name, "'mode': 'max'" in key, default=False)
                    # In a file that a second saver wrote, or that was saved by hand, the score is old.
                    is_old = any(step < _logged_step(one) for step in metrics.steps_with(name, score))
                    if len(_savers(one)) == 1 and not is_old and not _SAVES_MIDWAY.search(key):
                        log.add(one.path, {name: score})
            for name, values in metrics.history.items():
                log.fill({name: values}, metrics.places(name, files))
        return log

    def _log_files(self, home: Path) -> tuple[Path, ...]:
        """One table, or else event files."""
        # A resumed run, given as a list, has one log in each version's folder.
        versions = [folder for folder in (home, *home.parents) if folder.name.startswith("version_")]
        for folder in (*versions, *self.folders):
            if beside := tuple(folder.glob(_TABLE)) or tuple(sorted(folder.glob(EVENTS))):
                return beside
        # With its own `dirpath`, a checkpoint lies apart from the log. Only a sole log is surely its own.
        tables, events = (
            sorted({path for folder in self.folders for path in folder.glob(f"*/version_*/{name}")})
            for name in (_TABLE, EVENTS)
        )
        return tuple(tables if len(tables) == 1 else events or events_near(self.folders, self.series))


class _Metrics:
    """One run's log."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.history: History = {}
        self._steps_in: dict[int, list[int]] = defaultdict(list)  # by epoch
        self._by_batch: set[str] = set()  # the others were logged with a "step" of the module's own
        for step, epoch, row in _rows(paths):
            for name, value in row.items():
                if not name.endswith("_step"):  # of single batches, which validation counts apart
                    self.history.setdefault(name, {})[step] = value
            if epoch is not None and step - epoch > 1:  # Lightning adds the epoch to rows that it numbers
                self._by_batch |= row.keys()
                self._steps_in[epoch].append(step)
        self._folder = paths[0].absolute().parent if paths else None

    def monitored_in(self, file: CheckpointFile) -> Iterator[tuple[str, str, float]]:
        """Each saver that monitors a validation metric, the metric's name here, and its stored score."""
        for key, state in _savers(file).items():
            if (name := state.get("monitor", "").lower()) and may_be_validation(name):
                suffix = "_epoch" * (f"{name}_epoch" in self.history)
                yield key, name + suffix, state.get("current_score", math.nan)

    def steps_with(self, name: str, score: float) -> Iterator[int]:
        return (step for step, value in self.history.get(name, {}).items() if is_same(score, value))

    def are_of(self, files: Sequence[CheckpointFile]) -> bool:
        """Another run's log lacks the scores that the checkpoints store, or has epochs of another length."""
        found = []
        for one in files:
            step, epoch = _logged_step(one), one.facts.get("epoch", 0)
            before, after = (self._steps_in.get(epoch + by, [step]) for by in (-1, 1))
            if self._folder not in one.path.absolute().parents and not max(before) <= step <= min(after):
                return False
            for _, name, score in self.monitored_in(one):
                if math.isfinite(score) and name in self.history:
                    found.append(next(self.steps_with(name, score), None) is not None)
                    if not found[-1] and name in self._by_batch and step in self.history[name]:
                        return False
        return any(found) or not found

    def places(self, name: str, files: Sequence[CheckpointFile]) -> dict[str, int]:
        """Where the checkpoints lie among a metric's rows."""
        axis, rows = list(map(_logged_step, files)), self.history[name].keys()
        if name not in self._by_batch:  # the count that meets most rows: epochs from 0 or 1, or steps
            shifts = (1, 0) if min(rows) == 1 and 2 in rows else (0, 1)
            axes = [[one.facts.get("epoch", 0) + shift for one in files] for shift in shifts]
            axes += [axis, [one.facts.get("global_step", 0) for one in files]]
            axis = max(axes, key=lambda axis: len(rows & axis))
            if len(set(axis)) < len(axis) or 2 * len(rows & axis) <= min(len(axis), len(rows)):
                return {}
        return {str(one.path): place for one, place in zip(files, axis, strict=True)}


def _rows(paths: Sequence[Path]) -> Iterator[tuple[int, int | None, dict[str, float]]]:
    if paths and paths[0].name == _TABLE:
        yield from logged_rows(paths[0], "step")
        return
    for step, row in read_events(paths):
        epoch = row.pop("epoch", None)
        yield step, None if epoch is None else int(epoch), {name.lower(): one for name, one in row.items()}


def _savers(file: CheckpointFile) -> dict[str, dict[str, Any]]:
    keys = (key for key in section(file.facts, "callbacks") if key.startswith("ModelCheckpoint"))
    return {key: section(file.facts, "callbacks", key) for key in keys}


def _logged_step(file: CheckpointFile) -> int:
    """The log counts batches from 0. The checkpoint counts the steps of all optimisers, from 1."""
    steps: int = file.facts.get("global_step", 0)
    loop = section(file.facts, "loops", "fit_loop")
    batches: int = section(loop, "epoch_loop.state_dict").get("_batches_that_stepped", steps)
    if batches in (steps - 1, steps):  # one optimiser
        return steps - 1
    epochs = section(loop, "epoch_progress", "current")
    # By the end of the epoch, the count has moved past its last batch.
    return batches - 1 if epochs.get("processed") == epochs.get("started") else batches
