"""A checkpoint's first screen and its settings."""

from collections.abc import Sequence

import numpy as np

from neural_coherence._display.text import Facts, counted
from neural_coherence._report.checkpoints.score_plots import metric_of
from neural_coherence._report.checkpoints.sections import sections
from neural_coherence._report.confidence import confidence_card
from neural_coherence._report.content import Card, Chapter
from neural_coherence._report.diagnosis_cards import diagnosis_cards
from neural_coherence._rules.checkpoints.selection import Selection

SHOWN_LINES = 10

_LIMIT = (
    "On the library's benchmark, picking gains little over source validation on average, and loses on some "
    "runs. Under a shift, ncoh ship gains more."
)
_NEW_HEAD_LIMIT = " Under a new head it shows no clear gain."


def checkpoint_chapter(target: str, choice: Selection) -> Chapter:
    run = choice.run
    return Chapter(
        question="Which checkpoint to ship",
        target=target,
        count=run.target_domain.count,
        cards=[
            *(diagnosis_cards(choice.diagnosis) if choice.diagnosis else ()),
            _pick(choice),
            _usual(choice),
            confidence_card(choice),
        ],
        reasons=[f"The rule {choice.method} {choice.verdict.explanation}", *_limit(choice)],
        warnings=_cut(choice.warnings),
        sections=list(sections(choice)),
        settings=_settings(choice),
    )


def _limit(choice: Selection) -> list[str]:
    """That benchmark is of classifiers."""
    if choice.head == "new":
        return [_LIMIT + _NEW_HEAD_LIMIT]
    return [_LIMIT] if choice.run.header.task == "classification" else []


def _pick(choice: Selection) -> Card:
    return Card("Pick", f"Step {choice.step:,}", _place_of(choice, choice.index), choice.path, "pick")


def _usual(choice: Selection) -> Card:
    run, index = choice.run, choice.run.source_best
    label = "Last checkpoint" if run.source_score is None else "Source validation"
    if index == choice.index:
        return Card(label, f"Step {choice.step:,}", "The same checkpoint.")
    return Card(label, f"Step {run.steps[index]:,}", _place_of(choice, index), run.paths[index])


def _place_of(choice: Selection, index: int) -> str:
    run = choice.run
    position = f"Checkpoint {index + 1} of {len(run)}"
    if run.source_score is None or not np.isfinite(run.source_score[index]):
        return f"{position}, with no source score."
    return f"{position}, {metric_of(choice)} {run.source_score[index]:.4g}."


def _settings(choice: Selection) -> Facts:
    run, header = choice.run, choice.run.header
    score = f"{header.metric or 'given'}; {'higher' if run.higher_is_better else 'lower'} is better"
    return [
        ("Task", f"{header.task} ({header.task_origin})" * bool(header.task_origin)),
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
