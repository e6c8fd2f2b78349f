"""ncoh inspect"""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

from neural_coherence._cli.options import AsJson, Measuring
from neural_coherence._display.text import as_text, first_of, one_line

SHOWN_LAYERS = 6


def inspect(
    run: str,
    /,
    *,
    as_json: AsJson = False,
    options: Measuring = Measuring(),
) -> None:
    """Show what is found in a run, and what is skipped and why, without measuring it.

    Args:
        run: A run's folder, or hf://org/name.
    """
    from neural_coherence._sweep.overview import overview

    with redirect_stdout(sys.stderr):
        found = overview(options.sweep(run))
    print(json.dumps(found) if as_json else _as_text(found))


def _as_text(found: dict[str, Any]) -> str:
    direction = "higher" if found["higher_is_better"] else "lower"
    layers = found["layers"] or []
    rows = [
        ("Trainer", found["trainer"]),
        ("Weights", found["weights"]),
        (
            "Score",
            f"{found['metric']}, {direction} is better" if found["metric"] else "none in the run's files",
        ),
        ("Model", found["model"]),
        ("Layers", f"{len(layers)}: {first_of(layers, SHOWN_LAYERS)}" if layers else ""),
        *(("Note", note) for note in found["notes"]),
        *(("Skipped", f"{one['path']}: {one['reason']}") for one in found["skipped"]),
        *(("Problem", problem) for problem in found["problems"]),
    ]
    table = [
        f"{one['step']:>10}  {'' if one['score'] is None else format(one['score'], '.5g'):>10}  {one['path']}"
        for one in found["checkpoints"]
    ]
    return "\n".join([as_text(rows), "", f"{'step':>10}  {'score':>10}  checkpoint", *map(one_line, table)])
