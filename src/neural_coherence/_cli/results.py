"""A command's RUN arguments, read if they are stored results and measured if they are not."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os.path import commonprefix
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from neural_coherence._cli.options import Measuring, name_and_place, progress_bar
from neural_coherence._errors import CoherenceError
from neural_coherence._results.remote_store import store_at
from neural_coherence._results.store import Cache, Store, UnusableFileError
from neural_coherence._results.trajectories import Trajectories, load
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.rule import Head
from neural_coherence._rules.runs.rules import rule_among_runs
from neural_coherence._rules.runs.selection import RunSelection, select_among
from neural_coherence._rules.select import select_checkpoint
from neural_coherence._urls import as_path

if TYPE_CHECKING:  # it imports torch
    from neural_coherence._sweep.measure import Progress, Sweep

T = TypeVar("T")
Method = Annotated[str, Parameter(help=f"The rule: {', '.join(RULES)}.")]


def is_stored(run: str, options: Measuring) -> bool:
    return (Path(run).is_file() and not options.source) or as_path(run).suffix == ".ncoh"


def named(runs: Sequence[str]) -> dict[str, str]:
    """A run without NAME= goes by the part of its path that tells it from the others."""
    if not runs:
        raise CoherenceError("Name a run's folder, or several to choose among.")
    pairs = [name_and_place(run) for run in runs]
    paths = [as_path(place).absolute() for _, place in pairs]
    if twice := [path for index, path in enumerate(paths) if path in paths[:index]]:
        raise CoherenceError(f"{twice[0]} is given twice.")
    # A hub model keeps its name, and takes no part in shortening the paths.
    pairs = [(name or _hub_name(place), place) for name, place in pairs]
    unnamed = [path.parts for path, (name, _) in zip(paths, pairs, strict=True) if not name]
    start = len(commonprefix([parts[:-1] for parts in unnamed]))  # noqa: RUF071 (of tuples)
    end = len(commonprefix([parts[start + 1 :][::-1] for parts in unnamed]))  # noqa: RUF071
    found: dict[str, str] = {}
    for path, (name, place) in zip(paths, pairs, strict=True):
        name = name or "/".join(path.parts[start : len(path.parts) - end]).removesuffix(".ncoh")
        if found.setdefault(name, place) != place:
            raise CoherenceError(f"Two runs are called {name}. Write NAME=PATH to tell them apart.")
    return found


def _hub_name(place: str) -> str:
    is_on_the_hub = re.fullmatch(r"(hf://)?[\w.-]+/[\w.-]+(@.*)?", place) and not Path(place).parent.exists()
    return place.removeprefix("hf://") if is_on_the_hub else ""


def sweeps_of(given: Mapping[str, str], options: Measuring, may_be_one_model: bool) -> "dict[str, Sweep]":
    """A folder of runs gives one for each."""
    for place in given.values():
        options.check_examples(place)
    from neural_coherence._sweep.several import open_runs

    return options.sweeps(open_runs(given, options, may_be_one_model or len(given) > 1))


def choices_of(
    runs: Sequence[str], options: Measuring, store: Path | None, method: str, head: Head, for_every_rule: bool
) -> dict[str, Selection | RunSelection]:
    """By the target's name."""
    only_for, left_out = None if for_every_rule or store else method, list[str]()
    given = named(runs)
    if all(is_stored(place, options) for place in given.values()):
        measured = {name: _stored(as_path(place), options) for name, place in given.items()}
        is_several, targets = len(runs) > 1, options.target
    elif len(sweeps := sweeps_of(given, options, may_be_one_model=False)) == 1:
        (sweep,) = sweeps.values()
        with progress_bar("Measuring checkpoints") as progress:
            measured = {"": measure_kept(only_for, head, sweep, progress, store)}
        is_several, targets = False, ()
    else:
        from neural_coherence._sweep.several import check_no_store, measure_runs

        check_no_store(store)
        rule_among_runs(method)
        with progress_bar("Measuring checkpoints") as progress:
            measured, left_out = measure_runs(sweeps, partial(measure_kept, method, head), progress)
        is_several, targets = True, ()
    first = next(iter(measured.values()))
    return {
        target: select_among({name: run[target] for name, run in measured.items()}, method, head, left_out)
        if is_several
        else select_checkpoint(first, method, target=target, head=head)
        for target in targets or first.targets
    }


def _stored(path: Path, options: Measuring) -> Trajectories:
    """With a stored result, --target names one of its targets."""
    measured = load(path)
    if options != Measuring(target=options.target, model=options.model, trust_pickle=options.trust_pickle):
        raise CoherenceError(
            f"{path} is measured already. For other examples or settings, pass the run's folder."
        )
    return measured


def measure_kept(
    only_for: str | None, head: Head, sweep: "Sweep", progress: "Progress", store: Path | None = None
) -> Trajectories:
    return with_store(sweep, store, lambda kept: sweep.measure(kept, only_for, head, progress))


def with_store(sweep: "Sweep", named: Path | None, work: Callable[[Store], T]) -> T:
    """Unless one is `named`, a cache. That lies away from the run's folder, which may be read-only."""
    if named:
        return work(store_at(named))
    saved = sweep.saved
    place = saved.address or (saved.folder if len(saved.checkpoints) > 1 else saved.checkpoints[0].location)
    cache = Cache(
        user_cache_path("neural-coherence") / f"{xxh3_64_hexdigest(ascii(str(place)).encode())}.ncoh"
    )
    try:
        return work(cache)
    except UnusableFileError:
        cache.discard()
        return work(cache)
