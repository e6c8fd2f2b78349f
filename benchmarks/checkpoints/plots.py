"""The paper's Fig. 3 and 4, on this benchmark, in one image."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import trials
from .summary import Scenario, figures
from .tables import BY_COUNT, at_count, shifted


def draw(scenarios: Sequence[Scenario], out: Path) -> None:
    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _by_count(left, scenarios)
    _by_weighting(right, scenarios)
    figure.savefig(out, dpi=110)


def _by_count(axes: Axes, scenarios: Sequence[Scenario]) -> None:
    counts = sorted((*trials.COUNTS, trials.SHOWN))
    for name in BY_COUNT:
        found = [figures(scenarios, at_count(name, count), shifted) for count in counts]
        axes.plot(counts, [one.gain for one in found], "o-", label=name)
        axes.fill_between(counts, [one.low for one in found], [one.high for one in found], alpha=0.15)
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="target examples", ylabel="gain over source validation, points")
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.legend(frameon=False)


def _by_weighting(axes: Axes, scenarios: Sequence[Scenario]) -> None:
    for name in ("auto", "paper", "paper-unweighted", "source-val"):
        regrets = [one.regrets(name) for one in scenarios if shifted(one)]
        axes.ecdf([regret for draws in regrets for regret in draws], label=name)
    axes.set(xlim=(0, 20), xlabel="regret, points", ylabel="share of picks within it")
    axes.legend(frameon=False)
