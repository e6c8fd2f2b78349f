"""The look that all plots share. Each is a small panel, as legible on a phone as on a laptop."""

import io
import math
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from neural_coherence._display.text import one_line

INK, MUTED, FAINT = "#1c2430", "#5b6675", "#dfe3e8"
PICK_COLOUR, SOURCE_COLOUR, TARGET_COLOUR = "#0b7a63", "#5b6675", "#d9620f"
RISING = ("#fff8f0", "#fbc488", "#ec8433", "#b8480a")
WIDTH = 4.4  # inches
MOMENT_TITLES = ("m1, mean", "m2, shared energy", "m3, energy", "m4, co-activation")
# A map has no more cells than a screen shows, and few colours. That bounds the page's size for any run.
MAX_CELLS, LEVELS = 150, 11
CJK_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei", "WenQuanYi Zen Hei")

STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": MUTED,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.titlepad": 4,
    "axes.titley": 1,  # finding the place of each title takes longer than drawing the plot
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 2.5,
    "ytick.major.size": 0,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.handlelength": 1.3,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "neural-coherence",
}


class Panel(Figure):
    """A figure that a notebook shows, though pyplot does not know it."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=150)
        return file.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    """The user's own settings neither reach a plot nor are changed by it."""
    with matplotlib.style.context(["default", STYLE | {"font.family": _fonts()}]):
        yield


def as_svg(figure: Figure) -> str:
    """Run inside `styled()`."""
    file = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        # Laid out beforehand, or saving would draw it all twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return file.getvalue()


def panel(title: str, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """`title` is made of `label`s where it holds a name."""
    figure = Panel((WIDTH, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=10, weight="bold")
    grid = list(figure.subplots(rows, columns, sharex=True, squeeze=False).flat)
    for axes in grid:
        axes.locator_params(nbins=3 if rows > 1 else 5)
        axes.set_axisbelow(True)
        axes.yaxis.set_offset_position("right")  # a power of ten would lie on the title
    return figure, grid


def legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """The names go in afterwards, since matplotlib 3.9 drops one that starts with an underscore."""
    handles, names = zip(*entries, strict=True)
    box = figure.legend(handles, ["name"] * len(names), loc="outside lower center", ncols=len(names))
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def label(name: str, width: int) -> str:
    """A name as literal text that fits."""
    return shortened(name, width).replace("$", r"\$")


def shortened(name: str, width: int) -> str:
    """Cut in the middle, to about `width` Latin letters."""
    text = one_line(name)
    if _fitting(text, width) < len(text):
        head, tail = _fitting(text, width // 3), _fitting(text[::-1], width - width // 3 - 1)
        text = f"{text[:head]}…{text[len(text) - tail :]}"
    return text


def heat_map(
    axes: Axes,
    values: np.ndarray,
    span: tuple[float, float],
    colours: Sequence[str],
    scale: dict[float, str],
) -> None:
    """[row, column], with the columns over `span`. `scale` names the ends of the colour bar, low to high."""
    low, *_, high = scale
    image = axes.imshow(
        _pooled(_pooled(values).T).T,
        cmap=LinearSegmentedColormap.from_list("", list(colours), LEVELS).with_extremes(bad="#a9afb8"),
        vmin=low,
        vmax=high,
        extent=(*span, len(values) - 0.5, -0.5),
        aspect="auto",
        interpolation="none",
    )
    bar = axes.figure.colorbar(image, ax=axes, location="bottom", aspect=32, shrink=0.7, pad=0.03)
    bar.set_ticks(list(scale), labels=list(scale.values()))
    bar.outline.set_visible(False)
    axes.spines[:].set_visible(False)


def name_rows(axes: Axes, names: Sequence[str], most: int, width: int = 18) -> None:
    """All of them, or `most` from the first to the last."""
    rows = np.linspace(0, len(names) - 1, min(most, len(names))).round().astype(int)
    axes.set_yticks(rows, [label(names[row], width) for row in rows])
    axes.set_ylim(len(names) - 0.5, -0.5)


def whole_ticks(bins: int) -> MaxNLocator:
    return MaxNLocator(bins, integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1)


def _pooled(values: np.ndarray) -> np.ndarray:
    """Means of neighbouring rows. NaN marks a cell without a value."""
    if len(values) <= MAX_CELLS:
        return values
    starts = np.linspace(0, len(values), MAX_CELLS, endpoint=False).astype(int)
    sums, counts = (
        np.add.reduceat(x, starts, dtype=float) for x in (np.nan_to_num(values), ~np.isnan(values))
    )
    means: np.ndarray = np.divide(sums, counts, out=np.full_like(sums, math.nan), where=counts > 0)
    return means


def _fitting(text: str, width: int) -> int:
    """How many of its first characters fit. An ideograph or a broad capital takes the room of two."""
    room = (2 if unicodedata.east_asian_width(c) in "WF" or c in "MW@%" else 1 for c in text[:width])
    return sum(used <= width for used in accumulate(room))


@cache
def _fonts() -> list[str]:
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in CJK_FONTS if name in installed)]
