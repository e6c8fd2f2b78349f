"""Lightning: `version_K/checkpoints/*.ckpt`, with the CSV logger's `metrics.csv` one folder up."""

from functools import cache
from pathlib import Path

from ..saved import Saved
from ..score_tables import logged_rows
from ..scores import Log
from .base import Trainer, section


class Lightning(Trainer):
    name = "Lightning"
    keep_more = "Lightning keeps only the last checkpoint; train with ModelCheckpoint(save_top_k=-1)."

    def wrote_this(self) -> bool:
        return "pytorch-lightning_version" in self.facts

    def validates_ema(self) -> bool:
        return self.saved[-1].has_ema

    def read_log(self) -> Log:
        log = Log("the checkpoints", of_ema=self.validates_ema())
        rows_of = cache(lambda path: logged_rows(path, "step"))
        for one in self.saved:
            if path := self._metrics_file(one):
                log.source = path.name
                log.add(one.path, rows_of(path).get(_logged_step(one), {}))
            savers = [key for key in section(one.facts, "callbacks") if key.startswith("ModelCheckpoint")]
            for key in savers:
                state = section(one.facts, "callbacks", key)
                if monitor := state.get("monitor"):
                    log.monitored, log.monitored_is_higher = monitor.lower(), "'max'" in key
                    # Other loggers leave no CSV file. In a file that a second saver wrote, the score is old.
                    if not path and len(savers) == 1:
                        log.add(one.path, {monitor.lower(): state.get("current_score")})
        return log

    def _metrics_file(self, saved: Saved) -> Path | None:
        # A resumed run, given as a list, has one log in each version's folder.
        for folder in saved.path.absolute().parents:
            if folder.name.startswith("version_") and (folder / "metrics.csv").is_file():
                return folder / "metrics.csv"
        if beside := self.find("metrics.csv"):
            return beside
        # With its own `dirpath`, a checkpoint lies apart from the log. Only a sole log is surely its own.
        apart = {path for folder in self.folders for path in folder.glob("*/version_*/metrics.csv")}
        return apart.pop() if len(apart) == 1 else None


def _logged_step(saved: Saved) -> int:
    """The log counts batches from 0. The checkpoint counts the steps of all optimisers, from 1."""
    steps: int = saved.facts.get("global_step", 0)
    loop = section(saved.facts, "loops", "fit_loop")
    batches: int = section(loop, "epoch_loop.state_dict").get("_batches_that_stepped", steps)
    if batches in (steps - 1, steps):  # one optimiser
        return steps - 1
    epochs = section(loop, "epoch_progress", "current")
    # By the end of the epoch, the count has moved past its last batch.
    return batches - 1 if epochs.get("processed") == epochs.get("started") else batches
