"""`report` and `figures`."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from neural_coherence._errors import CoherenceError
from neural_coherence._export.shipment import Shipment
from neural_coherence._files import write_whole
from neural_coherence._report import destination, page
from neural_coherence._report.canvas import styled
from neural_coherence._report.checkpoints.chapter import checkpoint_chapter
from neural_coherence._report.content import Chapter, Plot
from neural_coherence._report.datasets.chapter import dataset_chapter
from neural_coherence._report.gallery import galleries
from neural_coherence._report.picks import Pick, Result, picks_of
from neural_coherence._report.runs import runs_chapter
from neural_coherence._report.shift import diagnosis_chapter, shipment_chapter
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.rule import Head
from neural_coherence._rules.runs.selection import RunSelection
from neural_coherence._settings import AnyPath


def report(
    result: Result,
    path: AnyPath,
    *,
    method: str | None = None,
    target: str | None = None,
    head: Head | None = None,
    examples: object = None,
    **preparing: Any,
) -> Path:
    """Write one offline HTML page that explains an answer, and return its path.

    Args:
        result: A `Shipment`, a `Diagnosis`, a `Selection`, a `RunSelection` or a `DatasetSelection`; a
            dict of one of these by target; or `Trajectories`.
        path: It must end in .html. Only an earlier report is replaced, once the new one is whole.
        method: The rule, for `Trajectories`; so is `head`. See `select_checkpoint`.
        target: One of several targets. By default the page covers them all.
        examples: The target examples, to show on the page as the model saw them; for several targets,
            a dict of them by name. They may be private, so no result holds them.
        **preparing: With `examples`, what `measure` was given to prepare them: `model`, `preprocess`,
            `image_size`, `mean`, `std` and `text_column`. The rest is found in the run's own files.

    Raises:
        CoherenceError: `path` cannot be written, or holds something other than a report.

    Example:
        >>> nc.report(nc.load("exp1.ncoh"), "why.html")
    """
    out = destination.checked(path)
    picks = picks_of(result, method, target, head)
    shown = galleries(picks, examples, preparing)
    first = next(iter(picks.values()))
    run = first.run.home if isinstance(first, Selection) else None
    write_whole(out, page.render([_chapter(name, pick) for name, pick in picks.items()], shown, run))
    return out


def figures(
    result: Result, *, method: str | None = None, target: str | None = None, head: Head | None = None
) -> dict[str, Figure]:
    """The report's figures by name, for one target. One that the result cannot give is left out.

    They do not belong to pyplot: save one with `savefig`, or end a notebook's cell with it. The
    arguments are those of `report`.

    Raises:
        CoherenceError: The result has several targets, and `target` names none.

    Example:
        >>> nc.figures(run)["scores"].savefig("scores.pdf")
    """
    picks = picks_of(result, method, target, head)
    if len(picks) > 1:
        raise CoherenceError(f"Figures are for one target. Pass target=, one of: {', '.join(picks)}.")
    parts = (part for section in _chapter(*picks.popitem()).sections for part in section.parts)
    with styled():
        return {part.name: part.draw() for part in parts if isinstance(part, Plot)}


def _chapter(name: str, pick: Pick) -> Chapter:
    if isinstance(pick, Shipment):
        return shipment_chapter(name, pick)
    if isinstance(pick, Diagnosis):
        return diagnosis_chapter(name, pick)
    if isinstance(pick, RunSelection):
        return runs_chapter(name, pick)
    return checkpoint_chapter(name, pick) if isinstance(pick, Selection) else dataset_chapter(name, pick)
