"""Choose the source score among what was logged, and the weights that it was measured on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from neural_coherence._errors import CoherenceError

WeightsChoice = Literal["auto", "raw", "ema"]

_VALIDATION = re.compile(r"\b(val|valid|validation|eval|dev)\b")
_NOT_VALIDATION = re.compile(r"\b(train|training|test|best)\b|^loss( epoch| step)?$")
_ACCURACY = re.compile(r"\b(acc|accuracy|top|prec)\b(?! 5)")
_HIGHER = re.compile(
    r"\b(acc|accuracy|top|prec|precision|recall|f 1|auc|auroc|ap|map|m?iou|dice|bleu|rouge\w*|psnr|ssim"
    r"|matthews|mcc|pearsonr?|spearmanr?|correlation|r 2|exact match|reward|score)\b"
)
_LOWER = re.compile(r"\b(loss|error|err|nll|ppl|perplexity|entropy|mse|rmse|mae|wer|cer|fid|brier|ece)\b")


@dataclass
class Log:
    source: str  # where the numbers came from, for the user
    columns: dict[str, dict[str, float]] = field(default_factory=dict)  # metric -> checkpoint path -> value
    monitored: str | None = None  # the metric by which the trainer ranked its checkpoints
    monitored_is_higher: bool | None = None
    of_ema: bool = False  # whether a metric without "ema" in its name was measured on the EMA weights
    validation_is_called_test: bool = False

    def add(self, path: object, row: Mapping[str, object]) -> None:
        for name, value in row.items():
            if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < float("inf"):
                self.columns.setdefault(name, {})[str(path)] = float(value)

    def is_of_ema(self, metric: str) -> bool:
        return self.of_ema or "ema" in _words(metric).split()

    def direction(self, metric: str) -> bool | None:
        if metric == self.monitored and self.monitored_is_higher is not None:
            return self.monitored_is_higher
        words = _words(metric)
        return False if _LOWER.search(words) else True if _HIGHER.search(words) else None


@dataclass(frozen=True)
class Scoring:
    metric: str | None
    higher_is_better: bool
    ema: bool
    by_path: Mapping[str, float]
    notes: list[str]


def choose_scores(
    log: Log, metric: str | None, higher_is_better: bool | None, weights: WeightsChoice, has_ema: bool
) -> Scoring:
    if weights == "ema" and not has_ema:
        raise CoherenceError("The checkpoints hold no EMA weights. Leave out --weights ema.")

    def fits(name: str) -> bool:
        if not has_ema or weights == "auto":
            return True
        return log.is_of_ema(name) == (weights == "ema")

    notes = []
    if metric is not None:
        metric = find_metric(log, metric)
        if not fits(metric):
            raise CoherenceError(
                f"{metric} was not measured on the {weights} weights. Leave out --weights or --metric."
            )
    else:
        ranked = _validation_metrics(log)
        metric = next(filter(fits, ranked), None)
        if metric is None and ranked:
            notes.append(
                f"The scores in {log.source} are not those of the {weights} weights and are not used."
            )
        elif metric is None and log.columns:
            notes.append(f"No validation score in {log.source}; --metric can name one of: {_names(log)}.")

    if weights == "auto":
        ema = has_ema and (log.is_of_ema(metric) if metric else log.of_ema)
    else:
        ema = weights == "ema"
    if has_ema and weights == "auto":
        used, other = ("EMA", "raw") if ema else ("raw", "ema")
        notes.append(f"The {used} weights are measured; --weights {other} takes the others.")
    if metric is None:
        return Scoring(None, higher_is_better is not False, ema, {}, notes)

    higher = log.direction(metric) if higher_is_better is None else higher_is_better
    if higher is None:
        raise CoherenceError(f"Is a higher {metric} better? Pass --higher-is-better or --lower-is-better.")
    notes.append(
        f"The source score is {metric} from {log.source}; {'higher' if higher else 'lower'} is better."
    )
    return Scoring(metric, higher, ema, log.columns[metric], notes)


def default_metric(log: Log) -> str | None:
    return next(iter(_validation_metrics(log)), None)


def may_be_validation(metric: str) -> bool:
    return not _NOT_VALIDATION.search(_words(metric))


def _validation_metrics(log: Log) -> list[str]:
    """Best first: what the trainer monitored, accuracy, another score. Losses come after all of them,
    because the rules that weigh the source score need one that rises with quality."""

    def is_validation(name: str) -> bool:
        if log.validation_is_called_test:
            return name.startswith("test_")
        return may_be_validation(name) and (name == log.monitored or bool(_VALIDATION.search(_words(name))))

    def rank(name: str) -> tuple[bool, ...]:
        words, higher = _words(name), bool(log.direction(name))
        per_batch = words.endswith(" step")
        return (
            per_batch,
            not higher,
            name != log.monitored,
            not _ACCURACY.search(words),
            "ema" in words.split(),
        )

    return sorted((n for n in log.columns if is_validation(n) and log.direction(n) is not None), key=rank)


def find_metric(log: Log, metric: str) -> str:
    by_words = {_words(name): name for name in log.columns}
    # Trainers are told `accuracy` or `top1` and log it with a prefix.
    found = (
        metric
        if metric in log.columns
        else by_words.get(_words(metric), by_words.get(_words(f"eval {metric}")))
    )
    if found is None:
        there = f"It has: {_names(log)}." if log.columns else "It has no scores for them; pass --scores FILE."
        raise CoherenceError(f"No metric {metric!r} for these checkpoints in {log.source}. {there}")
    return found


def _names(log: Log) -> str:
    return ", ".join(list(log.columns)[:20])


def _words(name: str) -> str:
    """`val/top1` and `valTop_1` both become `val top 1`."""
    return " ".join(re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+|[^\W\d_]+", name)).lower()
