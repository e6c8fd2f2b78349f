"""What is said about a choice among runs."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from neural_coherence._display.text import counted
from neural_coherence._report import canvas
from neural_coherence._report.confidence import confidence_card
from neural_coherence._report.content import Card, Chapter, Plot, Section
from neural_coherence._report.diagnosis_cards import diagnosis_cards
from neural_coherence._rules.runs.selection import RunSelection

SHOWN = 30
COLUMNS = {
    "name": ("Run", ""),
    "step": ("Step", ","),
    "source_score": ("Source score", ".4g"),
    "expected": ("Expected accuracy", ".0%"),
    "wins": ("First on halves", ".0%"),
}
CAPTION = (
    "Each run's best checkpoint, in the rule's own units. A bar is one standard error over halves of the "
    "target examples; a run whose bar comes near 0 might come first on other examples."
)


def runs_chapter(target: str, choice: RunSelection) -> Chapter:
    rows, usual = choice.rows[:SHOWN], choice.source_val
    shown = {key: column for key, column in COLUMNS.items() if any(row[key] is not None for row in rows)}
    table = [
        [title for title, _ in shown.values()],
        *(
            ["" if row[key] is None else format(row[key], form) for key, (_, form) in shown.items()]
            for row in rows
        ),
    ]
    is_explained = choice.diagnosis and choice.comparison.head == "reuse"
    return Chapter(
        question="Which run to ship",
        target=target,
        count=choice.examples.count,
        cards=[
            *(diagnosis_cards(choice.diagnosis) if choice.diagnosis and is_explained else ()),
            Card(
                "Pick",
                choice.name,
                f"Step {choice.step:,}. First of {counted(len(choice.runs), 'run')}.",
                choice.path,
                "pick",
            ),
            *([Card("Source validation", usual.name, f"Step {usual.step:,}.", usual.path)] if usual else ()),
            confidence_card(choice),
        ],
        reasons=[f"The rule {choice.method} {choice.verdict.explanation}"],
        warnings=choice.warnings[:SHOWN],
        sections=[
            Section("The ranking", "", [Plot("ranking", CAPTION, partial(_ranking, choice))], table, True)
        ],
        settings=[
            ("Rule", choice.method),
            ("Source score", choice.comparison.source.name or "none in common"),
            ("Target", choice.examples.size),
            *(("Note", note) for note in choice.notes),
        ],
    )


def _ranking(choice: RunSelection) -> Figure:
    rows = choice.rows[:SHOWN]
    figure, (axes,) = canvas.panel("How far each run lies behind the pick", 1.6 + 0.22 * len(rows))
    behind, errors = (np.array([row[key] for row in rows], dtype=float) for key in ("behind", "error"))
    axes.axvline(0, color=canvas.INK, lw=0.8)
    axes.errorbar(
        behind[1:], range(1, len(rows)), xerr=np.nan_to_num(errors[1:]), fmt="o", color=canvas.TARGET_COLOUR
    )
    axes.scatter([0], [0], 50, canvas.PICK_COLOUR, marker="D", zorder=3)
    canvas.name_rows(axes, [row["name"] for row in rows], SHOWN, width=24)
    axes.grid(axis="y")
    return figure
