"""What a chapter is made of. Every string is plain text, and no plot is drawn until it is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

from neural_coherence._display.text import Facts


@dataclass(frozen=True)
class Card:
    label: str
    headline: str
    detail: str
    path: str | None = None
    tone: Literal["pick", "plain", "doubt"] = "plain"


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Missing:
    """What cannot be shown, and the code that would get it."""

    reason: str
    remedies: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    parts: Sequence[Plot | Missing] = ()
    table: Sequence[Sequence[str]] = ()  # the first row names the columns
    is_open: bool = False  # otherwise it is folded away


@dataclass(frozen=True)
class Chapter:
    """One pick, for one target."""

    question: str
    target: str
    count: int | None  # of the target's examples
    cards: Sequence[Card]
    reasons: Sequence[str]
    warnings: Sequence[str]
    sections: Sequence[Section]
    settings: Facts
