"""Choose the source score among what was logged, and the weights that it was measured on."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from neural_coherence._errors import CoherenceError
from neural_coherence._results import metric_names as names
from neural_coherence._results.notes import Kind, Note
from neural_coherence._settings import RunSettings, WeightsChoice

History = dict[str, dict[int, float]]  # metric -> step or epoch -> value


@dataclass
class Log:
    source: str  # where the numbers came from, for the user
    columns: dict[str, dict[str, float]] = field(default_factory=dict)  # metric -> checkpoint path -> value
    monitored: str | None = None  # the metric by which the trainer ranked its checkpoints
    monitored_is_higher: bool | None = None
    of_ema: bool = False  # whether a metric without "ema" in its name was measured on the EMA weights
    validation_is_called_test: bool = False
    direction_is_default: bool = False  # nobody may have chosen `monitored_is_higher`
    interpolated: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # of the metrics that come from elsewhere

    def add(self, path: object, row: Mapping[str, object]) -> None:
        for name, value in _numbers_in(row).items():
            if math.isfinite(value):
                self.columns.setdefault(name, {})[str(path)] = value

    def fill(self, history: History, places: Mapping[str, int]) -> None:
        """Give the checkpoints at `places` the scores that they lack, from all evaluations of the run."""
        saves = set(places.values())
        for name, values in history.items():
            evaluated, stored = sorted(values), self.columns.get(name, {})
            for path, place in places.items():
                if path in stored:
                    self.add(path, {name: stored.pop(path)})  # keeps the column in training order
                elif place in values:
                    self.add(path, {name: values[place]})
                elif 0 < (after := bisect_left(evaluated, place)) < len(evaluated):
                    around = evaluated[after - 1 : after + 1]
                    # Between two scored checkpoints, the rules interpolate by themselves.
                    if not saves.issuperset(around):
                        self.add(path, {name: np.interp(place, around, [values[n] for n in around])})
                        self.interpolated[name] += 1

    def fill_if_own(self, history: History, places: Mapping[str, int], file: str) -> None:
        """As `fill`, unless the scores that the checkpoints store show the log to be another run's."""
        if all(
            is_same(stored, history[name].get(places[path], stored))
            for name in history.keys() & self.columns.keys()
            for path, stored in self.columns[name].items()
            if path in places
        ):
            self.fill(history, places)
        else:
            self.disown(file)

    def disown(self, file: str) -> None:
        self.source = "the checkpoints"
        self.note(f"{file} contradicts the scores stored in the checkpoints and is not used.")

    def note(self, text: str, kind: Kind = Kind.SCORE) -> None:
        self.notes.append(Note(kind, text))

    def monitor(self, metric: str, higher: bool, default: bool) -> None:
        self.monitored, self.monitored_is_higher = metric, names.stated_direction(metric, higher, default)
        self.direction_is_default = higher == default and names.direction(metric) is None

    def is_of_ema(self, metric: str) -> bool:
        return self.of_ema or names.is_ema(metric)

    def direction(self, metric: str) -> bool | None:
        if metric == self.monitored and self.monitored_is_higher is not None:
            return self.monitored_is_higher
        return names.direction(metric)


def unreadable(log: Path) -> CoherenceError:
    return CoherenceError(
        f"{log} is damaged, or is a Git LFS pointer (run git lfs pull). Restore it, or pass --scores FILE."
    )


def _numbers_in(row: Mapping[str, object]) -> dict[str, float]:
    return {k: float(v) for k, v in row.items() if isinstance(v, int | float) and not isinstance(v, bool)}


def history_of(rows: Mapping[int, Mapping[str, object]]) -> History:
    history: History = defaultdict(dict)
    for place, row in rows.items():
        for name, value in _numbers_in(row).items():
            history[name][place] = value
    return dict(history)


def is_same(stored: float, logged: float) -> bool:
    """Up to the precision in which a score is stored."""
    return math.isclose(stored, logged, rel_tol=1e-5)


@dataclass(frozen=True)
class SourceScores:
    metric: str | None
    higher_is_better: bool
    ema: bool
    by_path: Mapping[str, float]
    notes: list[Note]


def choose_scores(log: Log, metric: str | None, settings: RunSettings, has_ema: bool) -> SourceScores:
    ema, higher = settings.weights == "ema", settings.higher_is_better
    if ema and not has_ema:
        raise CoherenceError("The checkpoints hold no EMA weights. Leave out --weights ema.")
    metric = _choose_metric(log, metric, settings.weights if has_ema else "auto")
    if has_ema and settings.weights == "auto":
        ema = log.is_of_ema(metric) if metric else log.of_ema
        used, other = ("EMA", "raw") if ema else ("raw", "ema")
        log.note(f"The {used} weights are measured; --weights {other} takes the others.", Kind.WEIGHTS)
    if metric is None:
        return SourceScores(None, higher is not False, ema, {}, log.notes)

    if higher is None and not _default_is_doubtful(log, metric):
        higher = log.direction(metric)
    if higher is None:
        raise CoherenceError(f"Is a higher {metric} better? Pass --higher-is-better or --lower-is-better.")
    source = log.sources.get(metric, log.source)
    log.note(f"The source score is {metric} from {source}; {'higher' if higher else 'lower'} is better.")
    if count := log.interpolated[metric]:
        log.note(f"Scores interpolated between evaluations: {count}.")
    return SourceScores(metric, higher, ema, log.columns[metric], log.notes)


def _choose_metric(log: Log, named: str | None, weights: WeightsChoice) -> str | None:
    ranked = _validation_metrics(log) if named is None else [find_metric(log, named)]
    for metric in ranked:
        if weights == "auto" or log.is_of_ema(metric) == (weights == "ema"):
            return metric
    if named is not None:
        raise CoherenceError(
            f"{ranked[0]} was not measured on the {weights} weights. Leave out --weights or --metric."
        )
    if ranked:
        log.note(f"The scores in {_sources(log)} are not those of the {weights} weights and are not used.")
    elif log.columns:
        log.note(f"No validation score in {_sources(log)}; --metric can name one of: {_names(log)}.")
    return None


def _default_is_doubtful(log: Log, metric: str) -> bool:
    """Whether, by a direction that nobody may have chosen, the run gets steadily worse."""
    values = list(log.columns[metric].values())
    if metric != log.monitored or not log.direction_is_default or len(values) < 4:
        return False
    changes = np.diff(values) * (1 if log.monitored_is_higher else -1)
    return bool(changes.sum() < -0.5 * np.abs(changes).sum())


def default_metric(log: Log) -> str | None:
    return next(iter(_validation_metrics(log)), None)


def _validation_metrics(log: Log) -> list[str]:
    """Best first: what the trainer monitored, accuracy, another score. Losses come after all of them,
    because the rules that weigh the source score need one that rises with quality. The score of one class,
    or of an evaluation set that the trainer did not monitor, comes last."""

    def is_validation(name: str) -> bool:
        if log.validation_is_called_test:
            return name.startswith("test_")
        # To keep the last few checkpoints, people monitor a counter.
        counts = names.direction(name) is None and all(map(float.is_integer, log.columns[name].values()))
        is_monitored_score = name == log.monitored and not counts
        return names.may_be_validation(name) and (names.is_validation(name) or is_monitored_score)

    candidates = [name for name in log.columns if is_validation(name) and log.direction(name) is not None]
    parts = names.parts_of(candidates)
    monitored_part = names.qualifiers(log.monitored) if log.monitored else ()

    def rank(name: str) -> tuple[bool, ...]:
        higher, narrowed = bool(log.direction(name)), names.qualifiers(name)
        return (
            names.words_of(name).endswith(" step"),  # of one batch
            name in parts and narrowed != monitored_part,
            names.is_loss(name) or not (higher or names.kind(name)),
            name != log.monitored,
            narrowed not in ((), ("1",), monitored_part),
            not higher,
            not names.is_accuracy(name),
            not {"acc", "accuracy", "top"} & set(names.kind(name)),
            names.is_ema(name),
        )

    return sorted(candidates, key=rank)


def find_metric(log: Log, metric: str) -> str:
    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    by_letters = {letters(name): name for name in log.columns}
    # Trainers are told `accuracy` or `top1` and log it with a prefix; Lightning may add a suffix.
    spellings = (letters(spelling) for spelling in (metric, f"eval {metric}", f"{metric} epoch"))
    found = metric if metric in log.columns else next(filter(None, map(by_letters.get, spellings)), None)
    if found is None:
        there = f"It has: {_names(log)}." if log.columns else "It has no scores for them; pass --scores FILE."
        missing = f"No metric {metric!r} for these checkpoints in {_sources(log)}."
        raise CoherenceError(" ".join([missing, there, *log.notes]))
    return found


def _sources(log: Log) -> str:
    return " or ".join(dict.fromkeys([log.source, *log.sources.values()]))


def _names(log: Log) -> str:
    return ", ".join(list(log.columns)[:20])
