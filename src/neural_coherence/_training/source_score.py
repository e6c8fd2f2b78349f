"""The source score of a live training: a number, or one of the metrics that validation returned."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from neural_coherence._checkpoints.scores import Log, default_metric, find_metric
from neural_coherence._errors import CoherenceError

Numbers = float | dict[str, float] | None


def as_numbers(given: Any) -> Numbers:
    """Plain floats. Metrics that are no single number, such as a confusion matrix, are dropped."""
    if not isinstance(given, Mapping):
        return None if given is None else float(given)
    numbers = {}
    for name, value in given.items():
        with suppress(TypeError, ValueError, RuntimeError):
            numbers[str(name)] = float(value)
    return numbers


@dataclass
class SourceScore:
    """What is left open is settled by the first metrics seen, by the rules for a saved run's log."""

    metric: str | None = None
    higher_is_better: bool | None = None

    def among(self, numbers: Numbers) -> float | None:
        if not isinstance(numbers, dict):
            return numbers
        log = Log("the validation", {name: {} for name in numbers})
        metric = None
        with suppress(CoherenceError):
            metric = find_metric(log, self.metric) if self.metric else default_metric(log)
        if metric is None:
            wanted = f"no metric {self.metric!r}" if self.metric else "no metric known as a validation score"
            raise CoherenceError(
                f"Validation gave {wanted}. Pass metric= one of: {', '.join(numbers) or 'none was logged'}."
            )
        higher = log.direction(metric) if self.higher_is_better is None else self.higher_is_better
        if higher is None:
            raise CoherenceError(f"Is a higher {metric} better? Pass higher_is_better=True or False.")
        self.metric, self.higher_is_better = metric, higher
        return numbers[metric]
