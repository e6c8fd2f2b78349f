"""The axis of training, with the two picks marked on it."""

from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from neural_coherence._report.canvas import PICK_COLOUR, SOURCE_COLOUR, whole_ticks
from neural_coherence._rules.checkpoints.selection import Selection

DOTTED = 40  # up to this many checkpoints each get a dot


class Timeline:
    """Checkpoints at uneven steps are set evenly, or those of a log schedule would fall on one another."""

    def __init__(self, choice: Selection) -> None:
        self.choice, self._steps = choice, choice.run.steps
        self._is_even = len(set(np.diff(self._steps))) == 1
        self.x = self._steps if self._is_even else np.arange(len(self._steps))
        self.gap = float(self.x[1] - self.x[0])
        self.span = (float(self.x[0] - self.gap / 2), float(self.x[-1] + self.gap / 2))

    @cached_property
    def usual(self) -> str:
        """What the pick is compared with."""
        return "last checkpoint" if self.choice.run.source_score is None else "source validation"

    def plot(self, axes: Axes, values: np.ndarray, colour: str) -> Line2D:
        """A value that is not finite leaves a gap, and one between two gaps still shows."""
        known = np.pad(np.isfinite(values), 1)
        dots = known[1:-1] & ((len(values) <= DOTTED) | ~(known[:-2] | known[2:]))
        shown = np.where(known[1:-1], values, np.nan)
        width = 1.5 if len(values) <= DOTTED else 1
        axes.grid(axis="y")
        return axes.plot(self.x, shown, ".-", color=colour, lw=width, ms=4.5, markevery=dots.tolist())[0]

    def mark(self, *grid: Axes) -> list[tuple[Line2D, str]]:
        """Label the axis, draw both picks, and return their entries for a legend."""
        for axes in grid:
            for index in (self.choice.index, self.choice.run.source_best) if axes.images else ():
                axes.axvline(self.x[index], color="white", lw=3.2, zorder=1.5)
            pick = axes.axvline(self.x[self.choice.index], color=PICK_COLOUR, lw=1.6, zorder=1.6)
            usual = axes.axvline(
                self.x[self.choice.run.source_best], color=SOURCE_COLOUR, lw=1.2, ls=(0, (3, 2)), zorder=1.7
            )
            axes.set_xlim(self.span)
            room = 30 // axes.get_gridspec().ncols  # type: ignore[union-attr]
            axes.xaxis.set_major_locator(whole_ticks(np.clip(room // len(self._step(self.x[-1])), 1, 6)))
            axes.xaxis.set_major_formatter(lambda x, _: self._step(x))
            if axes.get_subplotspec().is_last_row():  # type: ignore[union-attr]
                axes.set_xlabel("step" if self._is_even else "step (not to scale)")
        return [(pick, "pick"), (usual, self.usual)]

    def _step(self, x: float) -> str:
        if not self.span[0] <= x <= self.span[1]:
            return ""
        return f"{round(x) if self._is_even else self._steps[min(round(x), len(self.x) - 1)]:,}"
