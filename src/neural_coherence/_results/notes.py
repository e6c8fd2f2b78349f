"""What an answer tells the user besides its pick."""

from enum import StrEnum, auto
from typing import Self

from neural_coherence._aliases import as_given


class Kind(StrEnum):
    # What was assumed, or found in the run's files:
    MODEL = auto()
    STEPS = auto()
    SCORE = auto()
    WEIGHTS = auto()
    PRECISION = auto()
    EXAMPLES = auto()
    DUPLICATES = auto()
    PREPROCESSING = auto()
    LABELS = auto()
    SOURCE_SAMPLE = auto()
    NOT_ALIGNED = auto()
    NOT_AVERAGED = auto()
    NOT_DIAGNOSED = auto()
    FORMAT = auto()
    OTHER = auto()
    # Reasons for doubt:
    WEAK = auto()
    TIE = auto()
    NO_EVIDENCE = auto()
    NO_SCORE = auto()
    POOR_RULE = auto()
    LEFT_OUT = auto()
    UNFINISHED = auto()
    UNCHECKED = auto()
    NOT_KEPT = auto()


class Note(str):
    """A sentence for the user, with a kind for the code."""

    kind: Kind

    def __new__(cls, kind: Kind, text: str) -> Self:
        note = super().__new__(cls, as_given(text))
        note.kind = kind
        return note

    def __getnewargs__(self) -> tuple[Kind, str]:  # type: ignore[override]
        return self.kind, str(self)
