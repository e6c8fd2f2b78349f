"""Plots of the layers: all of them as maps, and single ones as trajectories."""

import math
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from neural_coherence._report import canvas
from neural_coherence._report.canvas import INK, PICK_COLOUR, SOURCE_COLOUR, TARGET_COLOUR, label
from neural_coherence._report.checkpoints.moment_paths import MomentPaths
from neural_coherence._report.checkpoints.timeline import Timeline

MAX_SEGMENTS = 40
NAMED_ROWS, ROW_WIDTH = 12, 19
# Most cells move together, so their blue is pale and lets the red stand out.
DIRECTION = ("#b2182b", "#ec8b72", "#fbf7f4", "#c9dff0", "#8dbbde")
SPREAD = ("#b8480a", "#f7ab62", "#f8f7f7", "#b2abd2", "#5e3c99")
HALO = {"fc": "white", "lw": 0, "alpha": 0.8, "pad": 0.5}
# A line needs a middle that shows on white, which the maps' scale lacks.
APART_TO_TOGETHER = LinearSegmentedColormap.from_list("coherence", ["#c0222f", "#b9b4bd", "#2166ac"])


def direction(time: Timeline, paths: MomentPaths) -> Figure:
    scale = {-1.0: "opposite", 0.0: "unrelated", 1.0: "together"}
    return _map(time, "Do source and target move together?", paths.direction, DIRECTION, scale)


def spread_map(time: Timeline, paths: MomentPaths) -> Figure:
    values = paths.spread
    factor = 2 ** np.clip(math.ceil(np.quantile(np.abs(np.nan_to_num(values)), 0.98) / math.log(2)), 1, 6)
    scale = {-math.log(factor): f"1/{factor}, collapsed", 0.0: "equal", math.log(factor): f"{factor} times"}
    return _map(time, "The target's spread over the source's", values, SPREAD, scale)


def divergence(time: Timeline, values: np.ndarray) -> Figure:
    """`values` ends before source validation's pick, as the paper's rule does."""
    padded = np.full((len(time.x), values.shape[1]), np.nan)
    padded[: len(values)] = values
    top = float(values.max()) or 1.0
    return _map(
        time, "Divergence from each step on (Eq. 4)", padded, canvas.RISING, {0.0: "0", top: f"{top:.3g}"}
    )


def moments(time: Timeline, layer: int) -> Figure:
    """The paper's Fig. 2."""
    run = time.choice.run
    figure, grid = canvas.panel(f"Moments of “{label(run.layers[layer], 32)}”", 3.2, rows=2, columns=2)
    for moment, (axes, title) in enumerate(zip(grid, canvas.MOMENT_TITLES, strict=True)):
        axes.set_title(title)
        entries = [
            (time.plot(axes, run.source[:, layer, moment], SOURCE_COLOUR), "source"),
            (time.plot(axes, run.target[:, layer, moment], TARGET_COLOUR), "target"),
        ]
    canvas.legend(figure, entries + time.mark(*grid))
    return figure


def course(time: Timeline, paths: MomentPaths, layer: int) -> Figure:
    """The paper's Fig. 1."""
    run = time.choice.run
    figure, (axes,) = canvas.panel(f"Course of “{label(run.layers[layer], 32)}”", 3.2)
    picks = [time.choice.index, run.source_best]
    kept = np.union1d(np.linspace(0, len(run) - 1, MAX_SEGMENTS + 1).astype(int), picks)
    cosines = np.nan_to_num(paths.direction[kept, layer])
    colours = APART_TO_TOGETHER((cosines[:-1] + cosines[1:] + 2) / 4)
    both = paths.flattened(layer)
    for name, points, width, offset in zip(("source", "target"), both, (1.6, 3.2), (8, -14), strict=True):
        segments = np.stack([points[kept[:-1]], points[kept[1:]]], 1)
        axes.add_collection(LineCollection(list(segments), colors=colours, lw=width, capstyle="round"))
        (start,) = axes.plot(*points[0], "o", ms=4, color=INK)
        (usual,) = axes.plot(*points[run.source_best], "s", ms=9, mfc="none", mec=SOURCE_COLOUR, mew=1.2)
        (pick,) = axes.plot(*points[time.choice.index], "o", ms=7, color=PICK_COLOUR, mec="white", mew=0.8)
        axes.annotate(name, points[0], (0, offset), textcoords="offset points", ha="center", bbox=HALO)
    axes.set(xticks=[], yticks=[], xlabel="the two main directions of the four moments")
    axes.margins(0.14)
    canvas.legend(figure, [(start, "start"), (pick, "pick"), (usual, time.usual)])
    return figure


def _places(layers: Sequence[str]) -> Sequence[str]:
    """Names for the rows. Where only some are named, what tells is the block that a layer is in."""
    if len(layers) <= NAMED_ROWS:
        return layers
    # The first and the last layers often lie outside the module that holds all the others.
    inner = [name.split(".")[:-1] for name in layers[len(layers) // 8 : -len(layers) // 8]]
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*inner, strict=False))
    shared = "".join(f"{level[0]}." for level in levels)
    names = [name.removeprefix(shared) if len(name) > ROW_WIDTH else name for name in layers]
    return [name if len(name) <= ROW_WIDTH else f"{name[: ROW_WIDTH - 1]}…" for name in names]


def _map(
    time: Timeline, title: str, values: np.ndarray, colours: Sequence[str], scale: dict[float, str]
) -> Figure:
    figure, (axes,) = canvas.panel(title, 3.8)
    canvas.heat_map(axes, values.T, time.span, colours, scale)
    canvas.name_rows(axes, _places(time.choice.run.layers), NAMED_ROWS, ROW_WIDTH)
    time.mark(axes)
    return figure
