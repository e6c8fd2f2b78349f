"""Plots of the comparisons between datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from neural_coherence._report import canvas
from neural_coherence._report.canvas import INK, PICK_COLOUR, SOURCE_COLOUR, TARGET_COLOUR, label, shortened
from neural_coherence._rules.datasets.selection import DatasetSelection

MAX_ROWS = 30


@dataclass(frozen=True)
class Line:
    """The models trained on mixtures of two datasets."""

    winner: str
    loser: str
    shares: np.ndarray  # [S]: the winner's, from 0 to 1
    moments: np.ndarray  # [3, S, L, 4]: on the winner, the loser and the target
    margins: np.ndarray  # [L]: their mean is the comparison's margin


def ranking(pick: DatasetSelection) -> Figure:
    count = len(pick.comparisons)
    figure, (axes,) = canvas.panel("By how much each comparison is won", _height(count))
    axes.axvline(0, color=INK, lw=0.8)
    margins = [one.margin for one in pick.comparisons]
    whole = axes.scatter(margins, range(count), 50, PICK_COLOUR, marker="D", ec="white", lw=0.8, zorder=3)
    entries = [(whole, "all examples")]
    if len(pick.resampled):
        rows = np.arange(count) + np.linspace(-0.2, 0.2, len(pick.resampled))[:, None]
        entries.append((axes.scatter(pick.resampled, rows, 12, TARGET_COLOUR, lw=0, alpha=0.7), "one half"))
    names = [f"{shortened(one.winner, 13)} > {shortened(one.loser, 13)}" for one in pick.comparisons]
    canvas.name_rows(axes, names, MAX_ROWS, width=40)
    axes.set_xlabel("margin")
    axes.grid(axis="y")
    canvas.legend(figure, entries)
    return figure


def distances(values: np.ndarray, names: Sequence[str]) -> Figure:
    """`values` is [candidate, layer]."""
    figure, (axes,) = canvas.panel("Distance from the target, by layer", _height(len(names) - 1))
    top = float(np.quantile(values, 0.98)) or 1.0
    canvas.heat_map(
        axes, values, (0.5, values.shape[1] + 0.5), canvas.RISING, {0.0: "0, near", top: f"{top:.2g}, far"}
    )
    canvas.name_rows(axes, names, MAX_ROWS)
    axes.set_xlabel("layer")
    axes.xaxis.set_major_locator(canvas.whole_ticks(6))
    return figure


def costs(parts: Mapping[str, np.ndarray], names: Sequence[str]) -> Figure:
    """Each part is [candidate]."""
    figure, (axes,) = canvas.panel("What counts against each dataset", _height(len(names)))
    starts = np.cumsum([np.zeros(len(names)), *parts.values()], 0)
    bars = zip(parts.items(), starts, (TARGET_COLOUR, SOURCE_COLOUR), strict=False)
    entries = [
        (axes.barh(range(len(names)), values, left=start, color=colour), part)
        for (part, values), start, colour in bars
    ]
    canvas.name_rows(axes, names, MAX_ROWS)
    axes.grid(axis="y")
    canvas.legend(figure, entries)
    return figure


def votes(line: Line) -> Figure:
    figure, (axes,) = canvas.panel(f"{label(line.winner, 14)} against {label(line.loser, 14)}, by layer", 3.2)
    edges = np.arange(len(line.margins) + 1) + 0.5
    entries = [
        (axes.stairs(side(line.margins, 0), edges, fill=True, color=colour), f"for {label(name, 20)}")
        for side, colour, name in (
            (np.maximum, PICK_COLOUR, line.winner),
            (np.minimum, SOURCE_COLOUR, line.loser),
        )
    ]
    axes.axhline(0, color=INK, lw=0.6)
    axes.set(xlabel="layer", ylabel="margin")
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(canvas.whole_ticks(6))
    axes.grid(axis="y")
    canvas.legend(figure, entries)
    return figure


def moments(line: Line, layer: int, name: str) -> Figure:
    """The paper's Fig. 6, with moments where it has accuracies."""
    figure, grid = canvas.panel(f"Moments of “{label(name, 32)}”", 3.2, rows=2, columns=2)
    names = (label(line.winner, 16), label(line.loser, 16), "target")
    curves = list(zip(line.moments, (PICK_COLOUR, SOURCE_COLOUR, TARGET_COLOUR), names, strict=True))
    for moment, (axes, title) in enumerate(zip(grid, canvas.MOMENT_TITLES, strict=True)):
        entries = [
            (axes.plot(line.shares, values[:, layer, moment], ".-", color=colour)[0], text)
            for values, colour, text in curves
        ]
        axes.set(title=title, xticks=[0, 0.5, 1], xticklabels=["0", "50%", "100%"])
        axes.grid(axis="y")
    for axes in grid[2:]:
        axes.set_xlabel(f"share of {label(line.winner, 14)}")
    canvas.legend(figure, entries)
    return figure


def _height(comparisons: int) -> float:
    return 2 + 0.2 * min(comparisons, MAX_ROWS)
