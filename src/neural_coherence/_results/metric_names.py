"""What a metric's name says: its direction, its split, and whether it covers the whole validation set."""

import re
from collections import defaultdict

_LOSS = r"loss(es)?|nll|ppl|perplexity|entropy|xent|b?ce|kld?|divergence|deviance|bp[bcd]"
_LOWER = (
    rf"{_LOSS}|errors?|err|r?msl?e|mae|s?mape|mase|[wcte]er|fid|kid|brier|ece|lpips|crps|niqe|brisque|epe"
    r"|mpjpe|hausdorff|hd 95|distance|fpr|fnr|false \w+|regret|l [12]|davies bouldin|abs rel|mean rank"
)
_HIGHER = (
    r"accs?|accuracy|accuracies|top|prec|precision|recall|f 1|fbeta|auc|auroc|aupr?c?|m?ap|m?iou|jaccard|dice"
    r"|\w*bleu|rouge\w*|meteor|chrf|cider|psnr|ssim|matthews\w*|mcc|\w*kappa|pearson\w*|spearman\w*|corr\w*f"
    r"|correlation|r 2|explained variance|exact match|rewards?|returns?|success|ndcg|mrr|likelihood"
    r"|sensitivity|specificity|(bert|clip|inception|silhouette) score"
)
# Spreads, differences, costs and settings. They are logged beside a score, often under its name.
_NO_SCORE = (
    r"std\w*|sd|(?<!explained )variance|iqr|gap|diff|delta|num"
    # Before a metric, these name its task or its data: val_count_mae, eval_drop_f1.
    r"|(sem?|var|ci|drop|count|support|threshold|scale|weight|lr|learning rate|\w*time|timestamp|seconds?)"
    rf"(?!.* ({_LOWER}|{_HIGHER})\b)"
)
_VALIDATION = r"val|valid|validation|eval|dev"
_NEGATION = r"neg|negative|negated|minus"
# Words that leave a metric one of the whole set.
_NEUTRAL = (
    rf"{_VALIDATION}|test|epoch|ema|mean|avg|average|macro|micro|weighted|overall|total|all|balanced|score"
    r"|metrics?|binary|multiclass|multilabel|index|rate|at|log|root|squared|absolute|cross"
)
# A table's header is read in lower case, which runs the words of `MulticlassAccuracy` together.
_STEMS = re.compile(
    r"multiclass|multilabel|binary|accuracy|precision|recall|jaccard|score|explained|squared|absolute"
    r"|\bmean|errors?\b|(?<!g)loss(es)?\b|\bval(?=acc|f\b|auc|m)|\bneg(?!at)"
)


def words_of(name: str) -> str:
    """`val/top1` and `valTop_1` both become `val top 1`."""
    name = name.replace("mAP", "Map").replace("mIoU", "Miou").replace("IoU", "Iou")
    words = " ".join(re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+|[^\W\d_]+", name)).lower()
    return " ".join(_STEMS.sub(r" \g<0> ", words).split())


def direction(name: str) -> bool | None:
    """Whether higher is better, if the name settles it."""
    if (
        not _may_be_score(name)
        or _find("inv|inverse|(one|1) minus", name)
        or re.search(r"(?<![^\W_])1-\D", name)
    ):
        return None
    lower, higher = _find(_LOWER, name), _find(_HIGHER, name)
    found = lower or higher
    if found is None:
        return True if _find("score", name) and not qualifiers(name) else None
    if lower and higher and higher.start() > lower.start() and higher[0] != "top" and not is_loss(name):
        return None  # error_detection_f1
    if (negation := _find(_NEGATION, name)) and negation.start() < found.start():
        # A negated accuracy cannot be told from the accuracy on the negative class.
        return True if lower else False if found[0] == "likelihood" else None
    return not lower


def stated_direction(name: str, higher: bool, default: bool) -> bool:
    """A trainer's direction for a metric. Its mere `default` is no evidence against a known name."""
    known = direction(name)
    return known if higher == default and known is not None else higher


def is_accuracy(name: str) -> bool:
    """Whether this is plain top-1 accuracy: the share of all examples that are classified correctly."""
    rest = _without(rf"{_VALIDATION}|test|epoch|ema|metrics?|overall|micro|score|at", name)
    return bool(re.fullmatch(r"(top 1 )?acc(uracy)?( 1| top 1)?|(top|prec) 1", " ".join(rest)))


def is_loss(name: str) -> bool:
    return bool(_find(rf"{_LOSS}|likelihood", name))


def is_ema(name: str) -> bool:
    return bool(_find("ema", name))


def is_validation(name: str) -> bool:
    return bool(_find(_VALIDATION, name))


def may_be_validation(name: str) -> bool:
    return _may_be_score(name) and not _find("train|training|test|best|^loss( epoch| step)?$", name)


def _may_be_score(name: str) -> bool:
    counter = rf"{_VALIDATION}|trainer|global|current|steps?|epochs?|iter\w*|batch|idx"
    return bool(_without(counter, name)) and not _find(_NO_SCORE, name)


def qualifiers(name: str) -> tuple[str, ...]:
    """The words that narrow a metric to one class, one evaluation set or the top k."""
    known = rf"({_NEGATION})(?=.* ({_LOWER}|likelihood)\b)|{_LOWER}|{_HIGHER}|{_NEUTRAL}"
    return tuple(_without(known, name))


def kind(name: str) -> tuple[str, ...]:
    """What is measured, whatever the class or the evaluation set."""
    return tuple(found[0] for found in re.finditer(rf"\b({_LOWER}|{_HIGHER})\b", words_of(name)))


def parts_of(metrics: list[str]) -> set[str]:
    """Those that are measured on one of several classes or evaluation sets."""
    described = {name: (kind(name), qualifiers(name)) for name in metrics}
    variants = defaultdict(set)
    for measured, narrowed in described.values():
        variants[measured].add(narrowed)
    return {
        name
        for name, (measured, narrowed) in described.items()
        if narrowed and (len(variants[measured]) > 1 or ("class" in narrowed and len(narrowed) > 1))
        if narrowed != ("1",) or ("0",) in variants[measured]  # top 1, unless there is a class 0
    }


def _find(pattern: str, name: str) -> re.Match[str] | None:
    return re.search(rf"\b({pattern})\b", words_of(name))


def _without(pattern: str, name: str) -> list[str]:
    return re.sub(rf"\b({pattern})\b", " ", words_of(name)).split()
