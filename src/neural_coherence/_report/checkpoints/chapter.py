"""A checkpoint's first screen and its settings."""

from collections.abc import Iterator, Sequence

import numpy as np

from neural_coherence._display.text import Facts, counted
from neural_coherence._methods import RULES
from neural_coherence._report import confidence
from neural_coherence._report.checkpoints.basis import Basis, basis_of, metric_of, score_parts, smooths_source
from neural_coherence._report.checkpoints.sections import sections
from neural_coherence._report.content import Card, Chapter
from neural_coherence._selection import WEAK, Selection

SHOWN_LINES = 10

_LIMIT = (
    "Accuracy on the target is unknown. On the library's benchmark the default rule gains little over source "
    "validation on average, and loses on some runs."
)
_NEW_HEAD_LIMIT = " Under a new head it shows no clear gain."
_GOES_BY = {
    "retention": "the target's spread in the deep layers",
    "paper": "the step at which source and target part ways, averaged over the layers by how far they do",
    "paper-unweighted": "the step at which source and target part ways, averaged over the layers",
    "abe": "the one layer and moment in which source and target are most strongly anticorrelated",
    "entropy": "how confident the predictions on the target are",
    "nuclear-norm": "how confident and how diverse the predictions on the target are",
    "rankme": "the effective rank of the target's features",
    "target-val": "the accuracy on the labelled target examples",
    "nce": "how well the predicted classes tell the target's labels",
    "parc": "whether target examples with one label have alike features",
    "logme": "how well a linear head fits the target's labels",
}


def checkpoint_chapter(target: str, choice: Selection) -> Chapter:
    run, basis = choice.run, basis_of(choice)
    return Chapter(
        question="Which checkpoint to ship",
        target=target,
        count=run.target_domain.count,
        cards=[_pick(choice), _usual(choice), _confidence(choice, basis)],
        reasons=[" ".join(_reasons(choice, basis)), _LIMIT + _NEW_HEAD_LIMIT * (choice.head == "new")],
        warnings=_cut(choice.warnings),
        sections=list(sections(choice, basis)),
        settings=_settings(choice),
    )


def _pick(choice: Selection) -> Card:
    return Card("Pick", f"Step {choice.step:,}", _standing(choice, choice.index), choice.path, "pick")


def _usual(choice: Selection) -> Card:
    run, index = choice.run, choice.run.source_best
    label = "Last checkpoint" if run.source_score is None else "Source validation"
    if index == choice.index:
        return Card(label, f"Step {choice.step:,}", "The same checkpoint.")
    return Card(label, f"Step {run.steps[index]:,}", _standing(choice, index), run.paths[index])


def _standing(choice: Selection, index: int) -> str:
    run = choice.run
    position = f"Checkpoint {index + 1} of {len(run)}"
    if run.source_score is None or not np.isfinite(run.source_score[index]):
        return f"{position}, with no source score."
    return f"{position}, {metric_of(choice)} {run.source_score[index]:.4g}."


def _confidence(choice: Selection, basis: Basis) -> Card:
    target = choice.run.target_domain
    if basis is Basis.SOURCE:
        advice = " Pass 5 or more that differ." * RULES[choice.method].reads_target
        return confidence.unchecked(f"The target examples had no say in this pick.{advice}")
    if choice.stability is None:
        return confidence.unchecked(confidence.why_no_halves(target.count, target.groups))
    return confidence.from_halves(choice.stability, len(choice.resampled), WEAK)


def _reasons(choice: Selection, basis: Basis) -> Iterator[str]:
    run, rule = choice.run, f"The rule {choice.method}"
    scored = run.source_score is not None
    usual = "source validation's pick" if scored else "the last checkpoint"
    prior = "the source score" if scored else "a preference for later checkpoints"
    prior = "the source score's trend" if scored and smooths_source(choice) else prior
    goes_by = choice.evidence or _GOES_BY.get(choice.method, "its own score of the target")
    if basis is Basis.SOURCE:
        taken = "the last checkpoint" if choice.method == "last" or not scored else "the best source score"
        yield f"{rule} took {taken}, and nothing from the target."
    elif basis is Basis.DIVERGENCE:
        yield f"{rule} goes by {goes_by}, and looks no later than {usual}."
    elif basis is Basis.OUTPUTS:
        yield f"{rule} goes by {goes_by}, among the checkpoints that rank best by {prior}."
    else:
        yield f"{rule} starts from {prior} and corrects it by {goes_by}."
        source, target = (part[choice.index] for part in score_parts(choice))
        if choice.index == run.source_best:
            yield f"No other checkpoint gains enough on the target to displace {usual}."
        else:
            sides = f"the target {_stance(target, 'this one')} and {prior} {_stance(source, 'it')}"
            yield f"Compared with {usual}, {sides}."


def _stance(points: float, pick: str) -> str:
    return f"counts {'for' if points > 0 else 'against'} {pick} ({points:+.2g})" if points else "is even"


def _settings(choice: Selection) -> Facts:
    run, header = choice.run, choice.run.header
    score = f"{header.metric or 'given'}; {'higher' if run.higher_is_better else 'lower'} is better"
    return [
        ("Rule", choice.method),
        ("Head", "the model's own" if choice.head == "reuse" else "a new one will be trained"),
        ("Checkpoints", f"{len(run):,}, from step {run.steps[0]:,} to {run.steps[-1]:,}"),
        ("Hub series", header.origin.hub or ""),
        ("Weights", "EMA" * header.origin.ema),
        ("Layers", f"{len(run.layers):,}, from “{run.layers[0]}” to “{run.layers[-1]}”"),
        ("Source score", "none" if run.source_score is None else score),
        ("Source", run.source_domain.size if run.has_source else "its moments were left out"),
        ("Target", run.target_domain.size),
        *(("Note", note) for note in header.notes),
        *(("Skipped", line) for line in _cut(header.skipped)),
    ]


def _cut(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - SHOWN_LINES
    return [*lines[:SHOWN_LINES], *[f"And {counted(rest, 'other')}, which --json lists."] * (rest > 0)]
