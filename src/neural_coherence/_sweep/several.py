"""Several runs, opened and measured one after another, each with its own model and preprocessing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from neural_coherence._checkpoints import SavedRun, open_run
from neural_coherence._checkpoints.hub_model import fetched_if_published
from neural_coherence._checkpoints.several_runs import SeveralRunsError
from neural_coherence._display.text import first_of
from neural_coherence._errors import CoherenceError, about
from neural_coherence._probe.setup_check import SetupError
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._settings import AnyPath, RunSettings
from neural_coherence._sweep.measure import Progress, ShortageError, Sweep

Location = AnyPath | Sequence[AnyPath]
Measure = Callable[[Sweep, Progress], Trajectories]
FAILED = 1.5  # times the lowest loss of any run


def open_runs(
    given: Mapping[str, Location], settings: RunSettings, as_model: bool = True
) -> dict[str, SavedRun]:
    """A folder of runs gives each of them. `as_model` takes `hf://org/name` for one model, not a series."""
    if not given:
        raise CoherenceError("There are no runs to choose among.")
    opened: dict[str, SavedRun] = {}
    for name, location in given.items():
        with about(f"the run {name}" * (len(given) > 1)):
            try:
                opened[name] = open_run(fetched_if_published(location) if as_model else location, settings)
            except SeveralRunsError as found:
                prefix = f"{name}/" * (len(given) > 1)
                opened |= open_runs({prefix + own: one for own, one in found.runs.items()}, settings, False)
    if len(opened) > 1 and settings.scores is not None:
        raise CoherenceError(
            "One table of scores cannot serve several runs. Measure each with its own, and choose among "
            "the results."
        )
    return opened


def by_name(option: str, given: object, names: Collection[str]) -> dict[str, Any]:
    """An option's value for each run, from one for all or from a dict. The name "" stands for the rest."""
    values = given if isinstance(given, Mapping) else {"": given}
    if unknown := values.keys() - {"", *names}:
        known = first_of([name for name in names if name], 20) or "there is only one, which needs no name"
        raise CoherenceError(f"A {option} is given for {min(unknown)}, which is none of the runs: {known}.")
    return {name: values.get(name, values.get("")) for name in names}


def check_no_store(store: object) -> None:
    if store is not None:
        raise CoherenceError(
            "A store holds one run. Measure each run into a file of its own, and choose among those files."
        )


def measure_runs(
    sweeps: Mapping[str, Sweep], measure: Measure, progress: Progress | None
) -> tuple[dict[str, Trajectories], list[str]]:
    """The measurements, and why each run that failed in training is left out. Any other fault is an error."""
    runs, failed = {}, dict[str, CoherenceError]()
    *starts, total = accumulate((len(one.saved.checkpoints) for one in sweeps.values()), initial=0)
    for (name, sweep), start in zip(sweeps.items(), starts, strict=True):
        with about(f"the run {name}"):
            try:
                runs[name] = measure(replace(sweep, fewest=1), partial(_report, progress, start, total))
            except (ShortageError, SetupError) as error:
                others = [one.saved for one in sweeps.values()]
                if isinstance(error, SetupError) and not _has_failed(sweep.saved, others):
                    raise
                failed[name] = error
    if not runs:
        name, first = next(iter(failed.items()))
        raise CoherenceError(f"No run can be used. In the run {name}: {first}")
    return runs, [f"{name}: {' '.join(str(error).split())}" for name, error in failed.items()]


def _has_failed(saved: SavedRun, others: Sequence[SavedRun]) -> bool:
    """A model at chance is being run wrongly, unless its own loss shows that it never learnt."""
    alike = [one.source_best for one in others if one.metric == saved.metric]
    losses = [one.score for one in alike if one and one.score is not None]
    own = saved.source_best.score if saved.source_best else None
    return not saved.higher_is_better and own is not None and own > FAILED * min(losses)


def _report(progress: Progress | None, start: int, total: int, done: int, _: int) -> None:
    if progress:
        progress(start + done, total)
