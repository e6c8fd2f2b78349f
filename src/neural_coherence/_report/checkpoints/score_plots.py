"""Plots of the scores, and of the picks that they lead to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neural_coherence._report import canvas
from neural_coherence._report.canvas import INK, MUTED, PICK_COLOUR, SOURCE_COLOUR, TARGET_COLOUR, label
from neural_coherence._report.checkpoints.timeline import Timeline
from neural_coherence._rules.checkpoints.selection import Selection

HEIGHT = 3.3
DOTS: dict[str, Any] = {"s": 34, "ec": "white", "lw": 0.6, "zorder": 3, "clip_on": False}


def metric_of(choice: Selection) -> str:
    """Its name, which must not be taken for a score on the target."""
    metric = choice.run.header.metric or "score"
    return metric if "source" in metric else f"source {metric}"


def scores(time: Timeline) -> Figure:
    choice, run = time.choice, time.choice.run
    curves = [(f"score of the rule {choice.method} (higher is better)", choice.scores, PICK_COLOUR)]
    if run.source_score is not None:
        direction = "higher" if run.higher_is_better else "lower"
        title = f"{label(metric_of(choice), 32)} ({direction} is better)"
        curves.insert(0, (title, run.source_score, SOURCE_COLOUR))
    figure, grid = canvas.panel("Scores over training", HEIGHT, rows=len(curves))
    for axes, (title, values, colour) in zip(grid, curves, strict=True):
        axes.set_title(title)
        time.plot(axes, values, colour)
    canvas.legend(figure, time.mark(*grid))
    return figure


def rules(time: Timeline, picks: Mapping[str, int]) -> Figure:
    figure, (axes,) = canvas.panel("What each rule picks", HEIGHT)
    colours = [PICK_COLOUR if method == time.choice.method else MUTED for method in picks]
    axes.scatter(time.x[list(picks.values())], range(len(picks)), c=colours, **DOTS)
    canvas.name_rows(axes, list(picks), len(picks))
    axes.get_yticklabels()[list(picks).index(time.choice.method)].set(color=PICK_COLOUR, weight="bold")
    axes.grid(axis="y")
    canvas.legend(figure, time.mark(axes))
    return figure


def parts(time: Timeline, source: np.ndarray, target: np.ndarray) -> Figure:
    figure, (axes,) = canvas.panel("What the source and the target add", HEIGHT)
    axes.axhline(0, color=INK, lw=0.6)
    entries = [
        (time.plot(axes, source, SOURCE_COLOUR), "source"),
        (time.plot(axes, target, TARGET_COLOUR), "target"),
    ]
    # The first checkpoints lie far below the rest, and would flatten the part that decides.
    low, high = np.quantile(np.minimum(source, target), 0.15), max(source.max(), target.max())
    low = min(low, source[time.choice.index], target[time.choice.index])
    if high > low:
        axes.set_ylim(max(axes.get_ylim()[0], low - 0.5 * (high - low)), high + 0.08 * (high - low))
    canvas.legend(figure, entries + time.mark(axes))
    return figure


def agreement(time: Timeline) -> Figure:
    values = time.choice.verdict.parts["agreement"].T
    figure, (axes,) = canvas.panel("Each example's agreement with the run", HEIGHT)
    high = np.ceil(100 * values.max()) / 100
    low = min(np.floor(100 * values.min()) / 100, high - 0.01)
    scale = {low: f"{low:.2f}, least", high: f"{high:.2f}, most"}
    canvas.heat_map(axes, values, time.span, canvas.RISING, scale)
    canvas.name_rows(axes, _examples(time.choice), 10)
    time.mark(axes)
    return figure


def _examples(choice: Selection) -> list[str]:
    """By their place in the target, and with the run's guess where that is one class."""
    numbers = [f"#{row + 1}" for row in choice.run.target_domain.kept_rows]
    if (guesses := choice.verdict.parts.get("consensus")) is None:
        return numbers
    names = dict(enumerate(choice.run.header.classes))
    return [
        f"{one}, {names.get(guess) or f'class {guess}'}" for one, guess in zip(numbers, guesses, strict=True)
    ]


def resamples(time: Timeline) -> Figure:
    picks = time.choice.resampled
    figure, (axes,) = canvas.panel("Picks from halves of the examples", 2.6)
    heights = [picks[:position].count(index) + 1 for position, index in enumerate(picks)]
    dots = axes.scatter(time.x[list(picks)], heights, c=TARGET_COLOUR, **DOTS)
    axes.set(ylim=(0.2, max(*heights, 4) + 0.8), ylabel="halves")
    axes.yaxis.set_major_locator(canvas.whole_ticks(5))
    axes.grid(axis="y")
    canvas.legend(figure, [(dots, "one half's pick"), *time.mark(axes)])
    return figure
