"""Training runs as their trainers left them: checkpoints, source scores and the model that fits them.

discovery, steps    which files are the run's checkpoints, and in what order
trainers/, hub      what differs by trainer: its log and how it names the architecture
scores              which logged number is the source score, and of which weights
metric_names        what a name says of its metric
numbering           which checkpoint a row of the user's table is about
files/              bytes to tensors, without running or mapping the file
formats/            a checkpoint's keys to a model's, and back
"""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import get_args

from neural_coherence._checkpoints.discovery import Series, from_folder, from_list, homes_of
from neural_coherence._checkpoints.hub import SCHEME, Hub, HubRun
from neural_coherence._checkpoints.records import Checkpoint, Fetched, Skipped
from neural_coherence._checkpoints.run import SavedRun
from neural_coherence._checkpoints.saved import FOLDER_WEIGHTS
from neural_coherence._checkpoints.score_tables import given_scores, read_user_scores
from neural_coherence._checkpoints.scores import Log, SourceScores, choose_scores
from neural_coherence._checkpoints.trainers import Trainer, trainer_of
from neural_coherence._errors import CoherenceError
from neural_coherence._settings import AnyPath, RunSettings, WeightsChoice

__all__ = ["Checkpoint", "Fetched", "SavedRun", "Skipped", "open_run"]


def open_run(
    run: AnyPath | Sequence[AnyPath], settings: RunSettings = RunSettings(), read_log: bool = True
) -> SavedRun:
    """Open a run's folder, a list of checkpoints in training order, or `hf://org/name`.

    No weights are read yet. A list gives one `Checkpoint` an entry, also for an unreadable one.
    A caller that wants only the weights passes `read_log=False`, so that no fault of the log stops it.
    """
    weights, metric, scores, trust_pickle = (
        settings.weights,
        settings.metric,
        settings.scores,
        settings.trust_pickle,
    )
    if weights not in get_args(WeightsChoice):
        raise CoherenceError(f"weights must be auto, raw or ema, not {weights!r}.")

    def score(series: Series, trainer: Trainer) -> SourceScores:
        has_ema = all(one.has_ema for one in trainer.saved)
        if scores is None and read_log:
            return choose_scores(trainer.read_log(), metric, settings.higher_is_better, weights, has_ema)
        log, column = Log("source_score"), None
        if isinstance(scores, str | PathLike):
            log, column = read_user_scores(Path(scores).expanduser(), series, trainer.from_zero, metric)
        # The user's scores are about the weights that the user asks for, else about the trainer's choice.
        log.of_ema = trainer.validates_ema() if weights == "auto" else weights == "ema"
        found = choose_scores(log, column, settings.higher_is_better, weights, has_ema)
        if scores is None or isinstance(scores, str | PathLike):
            return found
        return replace(found, by_path=given_scores(scores, series, trainer.from_zero))

    if isinstance(run, str) and run.startswith(SCHEME):
        hub = Hub(run)
        return HubRun(hub, score(hub.series, hub), trust_pickle)

    root = None
    if not isinstance(run, str | PathLike):
        series = from_list([_checkpoint_path(entry) for entry in run], trust_pickle)
    elif (path := Path(run).expanduser()).is_dir():
        root, series = path.absolute(), from_folder(path, trust_pickle)
    elif path.exists():
        series = from_list([_checkpoint_path(path)], trust_pickle)
    else:
        raise CoherenceError(f"{run} does not exist. Pass a run's folder, or hf://org/name for the hub.")
    readable = [one for one in series.saved if not one.problem]
    trainer = trainer_of(readable, _folders_around(homes_of(readable)[-1], root))
    return SavedRun(series, trainer, score(series, trainer), trust_pickle)


def _checkpoint_path(entry: AnyPath) -> Path:
    if not isinstance(entry, str | PathLike):
        raise CoherenceError(f"A list of checkpoints holds paths, not {type(entry).__name__}.")
    path = Path(entry).expanduser()
    adapters = [config.parent for config in path.glob("*/adapter_config.json")]
    if len(adapters) == 1 and not any((path / name).exists() for name in FOLDER_WEIGHTS):
        return adapters[0]  # PEFT saves a named adapter in a folder of that name
    # What `save_pretrained` wrote means nothing without its config, so its folder is the checkpoint.
    has_config = any(map(Path.exists, (path.parent / "config.json", path.parent / "adapter_config.json")))
    return path.parent if path.name in FOLDER_WEIGHTS and has_config else path


def _folders_around(home: Path, root: Path | None) -> list[Path]:
    """From the checkpoints' folder up to the run's."""
    above = [folder for folder in home.parents if root is not None and folder.is_relative_to(root)]
    if not above and home.name.lower() in ("checkpoints", "ckpts", "ckpt", "weights"):
        above = [home.parent]
    return [home, *above]
