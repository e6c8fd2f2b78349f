"""A command's RUN argument, read if it is a stored result and measured if it is not."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from neural_coherence._cli.options import Measuring
from neural_coherence._errors import CoherenceError
from neural_coherence._results.remote_store import store_at
from neural_coherence._results.store import Cache, Store
from neural_coherence._results.trajectories import Trajectories, load
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.rule import Head
from neural_coherence._urls import as_path

Method = Annotated[str, Parameter(help=f"The rule: {', '.join(RULES)}.")]


def is_stored(run: str, options: Measuring) -> bool:
    return (Path(run).is_file() and not options.source) or as_path(run).suffix == ".ncoh"


def result_of(
    run: str, options: Measuring, store: Path | None, only_for: str | None, head: Head
) -> tuple[Trajectories, tuple[str, ...]]:
    """The measurements, and the targets to answer for."""
    if is_stored(run, options):
        return _stored(as_path(run), options)
    # A file that the user keeps should serve every rule; the cache need only serve this one.
    measured = options.measure(run, store_for(run, store), None if store else only_for, head)
    return measured, measured.targets


def _stored(path: Path, options: Measuring) -> tuple[Trajectories, tuple[str, ...]]:
    """With a stored result, --target names one of its targets."""
    measured = load(path)
    if options != Measuring(target=options.target, model=options.model, trust_pickle=options.trust_pickle):
        raise CoherenceError(
            f"{path} is measured already. For other examples or settings, pass the run's folder."
        )
    return measured, options.target or measured.targets


def store_for(run: str, named: Path | None) -> Store:
    """Unless `named`, a cache. It lies away from the run's folder, which may be read-only."""
    if named:
        return store_at(named)
    place = Path(run).resolve() if Path(run).exists() else str(as_path(run))
    return Cache(user_cache_path("neural-coherence") / f"{xxh3_64_hexdigest(ascii(place).encode())}.ncoh")
