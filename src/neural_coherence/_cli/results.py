"""A command's RUN argument, read if it is a stored result and measured if it is not."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from neural_coherence._cli.options import Measuring
from neural_coherence._errors import CoherenceError
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head
from neural_coherence._store import Cache, Store
from neural_coherence._trajectories import Trajectories, load

Method = Annotated[str, Parameter(help=f"The rule: {', '.join(RULES)}.")]


def is_stored(run: str, options: Measuring) -> bool:
    return (Path(run).is_file() and not options.source) or run.endswith(".ncoh")


def result_of(
    run: str, options: Measuring, store: Path | None, only_for: str | None, head: Head
) -> tuple[Trajectories, tuple[str, ...]]:
    """The measurements, and the targets to answer for."""
    if is_stored(run, options):
        return _stored(Path(run), options)
    # A file that the user keeps should serve every rule; the cache need only serve this one.
    measured = options.sweep(
        run, Store(store) if store else _cache_of(run), only_for=None if store else only_for, head=head
    )
    return measured, measured.targets


def _stored(path: Path, options: Measuring) -> tuple[Trajectories, tuple[str, ...]]:
    """With a stored result, --target names one of its targets."""
    measured = load(path)
    if options != Measuring(target=options.target, model=options.model, trust_pickle=options.trust_pickle):
        raise CoherenceError(
            f"{path} is measured already. For other examples or settings, pass the run's folder."
        )
    return measured, options.target or measured.targets


def _cache_of(run: str) -> Cache:
    """One file a run, away from its folder, which may be read-only or in a trainer's hands."""
    place = Path(run).resolve() if Path(run).exists() else run
    return Cache(user_cache_path("neural-coherence") / f"{xxh3_64_hexdigest(ascii(place).encode())}.ncoh")
