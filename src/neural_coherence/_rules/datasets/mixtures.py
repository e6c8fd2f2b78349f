"""Shares of candidate datasets."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from neural_coherence._errors import CoherenceError

LINE = (0.25, 0.5, 0.75)  # the mixtures between two datasets, as the first one's share


@dataclass(frozen=True, order=True)
class Mixture:
    shares: tuple[tuple[str, float], ...]  # by name; positive, with a sum of 1

    @classmethod
    def of(cls, weights: Mapping[str, float]) -> "Mixture":
        values = list(weights.values())
        if not (all(math.isfinite(value) and value >= 0 for value in values) and any(values)):
            raise CoherenceError(f"A mixture's weights must be 0 or more, and not all 0: {dict(weights)}.")
        total = math.fsum(values)
        return cls(tuple(sorted((name, round(w / total, 12)) for name, w in weights.items() if w)))

    @classmethod
    def pure(cls, name: str) -> "Mixture":
        return cls.of({name: 1})

    @classmethod
    def between(cls, first: str, second: str, share: float) -> "Mixture":
        return cls.of({first: share, second: 1 - share})

    @classmethod
    def parse(cls, text: str, candidates: Collection[str]) -> "Mixture":
        """A candidate's name, or shares written as `a:0.25+b:0.75`."""
        if text in candidates:
            return cls.pure(text)
        parts = [part.rpartition(":") for part in str(text).split("+")]
        try:
            weights = {name: float(weight) for name, _, weight in parts}
        except ValueError:
            weights = {}
        if len(weights) < len(parts) or not set(weights) <= set(candidates):
            raise CoherenceError(
                f"{text!r} names no mixture of the candidates ({', '.join(sorted(candidates))}). "
                "Write one candidate's name, or shares such as a:0.25+b:0.75."
            )
        return cls.of(weights)

    @property
    def weights(self) -> dict[str, float]:
        return dict(self.shares)

    def __str__(self) -> str:
        if len(self.shares) == 1:
            return self.shares[0][0]
        return "+".join(f"{name}:{share:g}" for name, share in self.shares)
