"""The chapters of a diagnosis and of a shipped model, and the cards that a pick's chapter shares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from neural_coherence._display.text import Facts
from neural_coherence._export.shipment import Shipment
from neural_coherence._report import canvas
from neural_coherence._report.checkpoints.chapter import checkpoint_chapter
from neural_coherence._report.content import Card, Chapter, Plot, Section
from neural_coherence._report.diagnosis_cards import diagnosis_cards
from neural_coherence._report.runs import runs_chapter
from neural_coherence._results.diagnosis import APART, Diagnosis

SHOWN_CLASSES = 8
DISTANCE = (
    "How far the examples' channels lie from the source's, as a multiple of the distance of as many source "
    "examples. Another class mix moves the last layers; a change of the inputs starts in the first."
)


def diagnosis_chapter(target: str, found: Diagnosis) -> Chapter:
    lines = {"the target": (found.distances, canvas.TARGET_COLOUR)}
    table = [(name, f"{share:.0%}") for name, share in found.class_mix.items()][:SHOWN_CLASSES]
    section = Section(
        "Where the examples differ",
        "",
        [Plot("distances", DISTANCE, partial(_distances, lines))],
        [("Predicted class", "Share"), *table] if table else (),
        is_open=True,
    )
    return Chapter(
        question="How the model will fare",
        target=target,
        count=found.count,
        cards=diagnosis_cards(found),
        reasons=[],
        warnings=[],
        sections=[section],
        settings=_settings(found),
    )


def shipment_chapter(target: str, shipment: Shipment) -> Chapter:
    found, alignment = shipment.diagnosis, shipment.alignment
    pick = checkpoint_chapter(target, shipment.choice) if shipment.choice and not shipment.runs else None
    pick = runs_chapter(target, shipment.runs) if shipment.runs else pick
    changes = alignment.changes if alignment else ()
    what = "Aligned" if changes else "Averaged" if len(shipment.steps) > 1 else "Unchanged"
    origin = f"From step{'s' * (len(shipment.steps) > 1)} {', '.join(map(str, shipment.steps))}. " * bool(
        pick
    )
    file = Card("The file to ship", what, f"{origin}Read back and checked.", str(shipment.path), "pick")
    cards = diagnosis_cards(found) if found else []
    cards = [
        replace(one, label="Expect, before aligning") if changes and one.label == "Expect" else one
        for one in cards
    ]
    reasons = [
        *[f"Aligning changed {'; '.join(changes)}."] * bool(changes),
        *[f"On the source, it gets {shipment.on_the_source}."] * bool(shipment.on_the_source),
        *(alignment.notes if alignment else ()),
    ]
    return Chapter(
        question="The model to ship",
        target=target,
        count=shipment.count,
        cards=[*cards, file],
        reasons=reasons,
        warnings=pick.warnings if pick else [],
        sections=[*_before_and_after(shipment), *(pick.sections if pick else ())],
        settings=_settings(shipment),
    )


def _settings(answer: Diagnosis | Shipment) -> Facts:
    notes = (("Note", note) for note in answer.notes)
    return [("Checkpoint", answer.checkpoint or ""), ("Task", answer.task), *notes]


def _before_and_after(shipment: Shipment) -> Iterator[Section]:
    if not (after := shipment.alignment) or not after.weights:
        return
    before = after.diagnosis
    lines = {
        "before": (before.distances, canvas.TARGET_COLOUR),
        "after": (after.distances, canvas.PICK_COLOUR),
    }
    distances = (f"{np.median([*one.distances.values()]):.1f}" for one in (before, after))
    table = [
        ("", "Before", "After"),
        ("Median distance from the source", *distances),
        ("Different classes predicted", *(str(len(set(one.predicted))) for one in (before, after))),
    ]
    if shipment.source_score is not None:
        table.append(
            ("Accuracy on the source", f"{shipment.source_score_before:.1%}", f"{shipment.source_score:.1%}")
        )
    changed = sum(old != new for old, new in zip(before.predicted, after.predicted, strict=True))
    lead = (
        f"The predicted class changed for {changed} of {before.count}. Without labels, the gain is not known."
    )
    yield Section(
        "Before and after", lead, [Plot("distances", DISTANCE, partial(_distances, lines))], table, True
    )


def _distances(lines: Mapping[str, tuple[Mapping[str, float], str]]) -> Figure:
    figure, (axes,) = canvas.panel("Distance from the source, layer by layer", 2.6)
    entries: list[tuple[object, str]] = []
    for name, (distances, colour) in lines.items():
        values = np.maximum([*distances.values()], 0.1)
        entries.append(
            (axes.plot(values, color=colour, marker="o" * (len(values) < 30), markersize=3)[0], name)
        )
    entries.append((axes.axhspan(0, APART, color=canvas.FAINT, linewidth=0), "within chance"))
    axes.set_ylim(bottom=0)
    axes.set_xticks([0, len(distances) - 1], ["first layer", "last"])
    canvas.legend(figure, entries)
    return figure
