"""ncoh select"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from neural_coherence._cli.options import Measuring
from neural_coherence._errors import CoherenceError
from neural_coherence._methods import RULES
from neural_coherence._methods.rule import Head
from neural_coherence._selection import check_choices, printable, select_checkpoint
from neural_coherence._trajectories import Trajectories, load


def select(
    run: str,
    /,
    *,
    method: Annotated[str, Parameter(help=f"The rule: {', '.join(RULES)}.")] = "auto",
    head: Head = "reuse",
    average: Path | None = None,
    top: int | None = None,
    store: Path | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Measuring = Measuring(),  # noqa: B008 (frozen)
) -> None:
    """Say which checkpoint to ship.

    Args:
        run: A run's folder, hf://org/name, or a result that `ncoh measure` stored.
        head: Whether the model ships with its own head, or a new one is trained on its features.
        average: Also write the mean of the best checkpoints here, in the run's own format.
        top: How many checkpoints to average.
        store: Measure for every rule, and keep the result in this file.
        as_json: Print one JSON object.
    """
    check_choices(method, head)
    if average is not None and average.exists():
        raise CoherenceError(f"{average} exists already. Choose another name for --average.")
    if (Path(run).is_file() and not options.source) or run.endswith(".ncoh"):
        measured, names = _stored(Path(run), options)
    else:
        # A file that the user keeps should serve every rule; the cache need only serve this one.
        measured = (
            options.sweep(run, store)
            if store
            else options.sweep(run, _cached(run), only_for=method, head=head)
        )
        names = measured.targets
    if average is not None and len(names) > 1:
        raise CoherenceError("--average writes one checkpoint, so it needs one target.")
    choices = {name: select_checkpoint(measured, method, target=name, head=head) for name in names}
    results = {name: choice.to_dict() for name, choice in choices.items()}
    text = "\n\n".join(map(str, choices.values()))
    if average is not None:
        from neural_coherence._measure.average import average as write_average

        with redirect_stdout(sys.stderr):  # a model's file may print
            steps = write_average(
                choices[names[0]], average, model=options.model, top=top, trust_pickle=options.trust_pickle
            )
        results[names[0]]["average"] = {"path": str(average), "steps": steps}
        text += f"\nAverage    {printable(str(average))}  (steps {', '.join(map(str, steps))})"
    print(json.dumps(results[names[0]] if len(names) == 1 else {"targets": results}) if as_json else text)


def _stored(path: Path, options: Measuring) -> tuple[Trajectories, tuple[str, ...]]:
    """With a stored result, --target names one of its targets."""
    measured = load(path)
    if options != Measuring(target=options.target, model=options.model, trust_pickle=options.trust_pickle):
        raise CoherenceError(
            f"{path} is measured already. For other examples or settings, pass the run's folder."
        )
    return measured, options.target or measured.targets


def _cached(run: str) -> Path:
    """One file a run, away from its folder, which may be read-only or in a trainer's hands."""
    place = Path(run).resolve() if Path(run).exists() else run
    return user_cache_path("neural-coherence") / f"{xxh3_64_hexdigest(ascii(place).encode())}.ncoh"
