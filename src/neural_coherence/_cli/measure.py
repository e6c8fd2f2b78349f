"""ncoh measure"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from neural_coherence._cli.options import Measuring, Place, progress_bar
from neural_coherence._cli.results import measure_kept
from neural_coherence._display.text import as_text, one_line
from neural_coherence._urls import as_path


def measure(
    run: str,
    /,
    *,
    out: Annotated[Place | None, Parameter(alias="-o")] = None,
    options: Measuring = Measuring(),
) -> None:
    """Measure a run's checkpoints and store the result, for `ncoh select` to read anywhere.

    Run it again to resume, or to add the checkpoints of further training.

    Args:
        run: A run's folder, hf://org/name for a series of revisions, one checkpoint, or a hub model.
        out: The result's file. By default the run's name with .ncoh, in the current folder.
    """
    out = out or Path(f"{as_path(run).resolve().name}.ncoh")
    options.check_examples(run)
    with progress_bar("Measuring checkpoints") as progress:
        sweep = options.sweep(run, may_be_one_model=not run.startswith("hf://"))
        measured = measure_kept(None, "reuse", replace(sweep, fewest=1), progress, out)
    header = measured.header
    print(one_line(f"Stored {len(measured)} checkpoints x {len(measured.layers)} layers in {out}"))
    lines = {"Note": header.notes, "Skipped": header.skipped, "Left out": header.left_out}
    if facts := as_text((label, line) for label, some in lines.items() for line in some):
        print(facts)
