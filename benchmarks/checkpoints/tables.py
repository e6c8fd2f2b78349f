"""The benchmark's tables, as Markdown."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from . import trials
from .summary import Figures, Scenario, Where, figures

AVERAGED = ("auto, averaged", "source-val, averaged")
CONTESTANTS = (
    "oracle",
    *AVERAGED,
    *trials.LABEL_FREE,
    "source-val",
    "last",
    "random",
    *(f"{rule} + labels" for rule in trials.LABELLED),
)
CONDITIONS = ("auto", "moments alone", "no source score", "a loss as the score", "lowest loss", "one class")
BY_COUNT = ("auto", "paper", "target-val + labels")


def shifted(one: Scenario) -> bool:
    return one.is_shifted


def zero_shot(one: Scenario) -> bool:
    return one.target.kind in ("natural", "corruption")


def of_kind(kind: str) -> Where:
    return lambda one: one.target.kind == kind


def of_family(family: str) -> Where:
    return lambda one: one.is_shifted and one.run.family == family


def has_large_pool(one: Scenario) -> bool:
    return at_count("auto", trials.LARGE_COUNTS[0]) in one.accuracies


def at_count(contestant: str, count: int) -> str:
    return contestant if count == trials.SHOWN else f"{contestant} @{count}"


def by_scenario(settings: dict[str, Where]) -> dict[str, Where]:
    """Each setting apart for the paper's scenarios A and B."""
    return {
        f"{name}, {letter}": lambda one, where=where, early=early: where(one) and one.peaks_early == early
        for name, where in settings.items()
        for letter, early in (("A", True), ("B", False))
    }


def publish(tables: dict[str, str], page: Path) -> None:
    """Replace each table in the page, between its `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text()
    for name, table in tables.items():
        text = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{table}\n\2", text, flags=re.DOTALL)
    page.write_text(text)


def all_tables(scenarios: Sequence[Scenario]) -> dict[str, str]:
    settings = {
        "zero-shot": zero_shot,
        "natural shift": of_kind("natural"),
        "corruption": of_kind("corruption"),
        "linear probe": of_kind("probe"),
        "few-shot": of_kind("few-shot"),
        "from scratch": of_family("scratch"),
        "fine-tuning": of_family("fine-tune"),
        "no shift": of_kind("no-shift"),
    }
    paper = by_scenario({"zero-shot": zero_shot, "probe": of_kind("probe")})
    conditions = {"zero-shot": zero_shot, "no shift": of_kind("no-shift")}
    return {
        "overall": _overall(scenarios),
        "settings": _by_setting(scenarios, settings),
        "scenarios": gains(scenarios, CONTESTANTS, paper, _gain),
        "counts": _by_count(scenarios),
        "conditions": gains(scenarios, CONDITIONS, conditions, _gain),
    }


def _overall(scenarios: Sequence[Scenario]) -> str:
    rows = [
        [name, with_interval(found), f"{found.regret:.2f}", f"{found.worst_regret:.2f}"]
        for name in CONTESTANTS
        if (found := figures(scenarios, name, shifted))
    ]
    title = f"rule ({sum(map(shifted, scenarios))} scenarios)"
    return markdown([title, "gain (95% interval)", "regret", "95th-percentile regret"], rows)


def _by_setting(scenarios: Sequence[Scenario], settings: dict[str, Where]) -> str:
    shown = ("auto", *AVERAGED)
    rivals = [name for name in CONTESTANTS if not name.startswith(("auto", "oracle", "source-val"))]
    rows = []
    for name, where in settings.items():
        if count := sum(map(where, scenarios)):
            gained = {rival: figures(scenarios, rival, where).gain for rival in rivals}
            best = max(gained, key=gained.get)
            cells = [with_interval(figures(scenarios, contestant, where)) for contestant in shown]
            rows.append([f"{name} ({count})", *cells, f"{gained[best]:+.2f}, {best}"])
    return markdown(["setting (scenarios)", *shown, "best other rule"], rows)


def gains(
    scenarios: Sequence[Scenario],
    contestants: Sequence[str],
    columns: dict[str, Where],
    cell: Callable[[Figures | None], str],
) -> str:
    rows = [
        [name, *(cell(figures(scenarios, name, where)) for where in columns.values())] for name in contestants
    ]
    titles = [f"{name} ({sum(map(where, scenarios))})" for name, where in columns.items()]
    return markdown(["", *titles], rows)


def _by_count(scenarios: Sequence[Scenario]) -> str:
    counts = sorted((*trials.COUNTS, trials.SHOWN, *trials.LARGE_COUNTS))
    rows = []
    for title, where in (("all shifted", shifted), ("with 500 to draw from", has_large_pool)):
        shown = [count for count in counts if where is has_large_pool or count not in trials.LARGE_COUNTS]
        for name in BY_COUNT:
            cells = [
                _gain(figures(scenarios, at_count(name, n), where)) if n in shown else "" for n in counts
            ]
            rows.append([f"{name}: {title} ({sum(map(where, scenarios))})", *cells])
    return markdown(["examples", *map(str, counts)], rows)


def _gain(found: Figures | None) -> str:
    return f"{found.gain:+.2f}" if found else ""


def with_interval(found: Figures | None) -> str:
    return f"{_gain(found)} ({found.low:+.2f} to {found.high:+.2f})" if found else ""


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
