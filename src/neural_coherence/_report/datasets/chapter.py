"""What is said about a choice of dataset."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

from neural_coherence._display.text import Facts, counted
from neural_coherence._report.confidence import confidence_card
from neural_coherence._report.content import Card, Chapter, Missing, Plot, Section
from neural_coherence._report.datasets import plots
from neural_coherence._rules.datasets.selection import DatasetSelection
from neural_coherence._rules.datasets.trials import TrialEvidence

SHOWN_LINES = 6
LINES = "Along the mixture lines"

_LIMIT = "No model was scored on the target, so this is an estimate from activations alone."


def dataset_chapter(target: str, pick: DatasetSelection) -> Chapter:
    parts = pick.verdict.parts
    evidence = _lines if "margins" in parts else _distances if "distances" in parts else _costs
    return Chapter(
        question="Which dataset to pre-train on",
        target=target,
        count=pick.examples.count,
        cards=_cards(pick),
        reasons=[f"The rule {pick.method} {pick.verdict.explanation}", _LIMIT],
        warnings=pick.warnings,
        sections=[_ranking(pick), *evidence(pick)],
        settings=_settings(pick),
    )


def _cards(pick: DatasetSelection) -> list[Card]:
    if pick.near is False:
        detail = f"{pick.name} ranks first, but the target is like none of them."
        return [Card("Pick", "No candidate is near", detail, tone="doubt")]
    mixture = " and ".join(f"{share:.0%} {name}" for name, share in pick.mixture.items())
    return [
        Card("Pick", pick.name, f"First of {len(pick.ranking)} candidates.", tone="pick"),
        Card("Runner-up", pick.ranking[1], f"A rough estimate of the best mixture: {mixture}."),
        confidence_card(pick),
    ]


def _ranking(pick: DatasetSelection) -> Section:
    caption = "Margins are in the rule's own units, and say nothing of how much accuracy is at stake."
    if len(pick.resampled):
        caption += " A half of the examples to the left of 0 reverses the comparison."
    columns = itemgetter("rank", "name", "lost_to", "margin")(pick.to_table())
    rows = [
        [str(rank), name, winner or "", "" if margin is None else f"{margin:.3g}"]
        for rank, name, winner, margin in zip(*columns, strict=True)
    ]
    plot = Plot("ranking", caption, partial(plots.ranking, pick))
    return Section("The ranking", "", [plot], [["Rank", "Dataset", "Lost to", "By"], *rows])


def _costs(pick: DatasetSelection) -> Iterator[Section]:
    costs = {name: values[list(pick.order)] for name, values in pick.verdict.parts.items()}
    plot = Plot("costs", "The rule picks the shortest bar.", partial(plots.costs, costs, pick.ranking))
    yield Section("The evidence that decided", "", [plot])


def _distances(pick: DatasetSelection) -> Iterator[Section]:
    caption = "In deviations among the candidates. The rule picks the row with the smallest mean."
    plot = Plot(
        "distances",
        caption,
        partial(plots.distances, pick.verdict.parts["distances"][list(pick.order)], pick.ranking),
    )
    yield Section("The evidence that decided", "", [plot])
    reason = "This rule trains no mixtures, so it has no lines. The paper's tournament trains three a round:"
    remedies = ('nc.select_dataset(..., method="paper")', "ncoh select-data ... --method paper")
    yield Section(LINES, "", [Missing(reason, remedies)])


def _lines(pick: DatasetSelection) -> Iterator[Section]:
    assert isinstance(pick.evidence, TrialEvidence)
    rounds, parts = list(enumerate(pick.comparisons, 1)), []
    for number, one in reversed(rounds[-SHOWN_LINES:]):
        ends, margins = pick.verdict.rounds[number - 1][:2], pick.verdict.parts["margins"][number - 1]
        line = plots.Line(one.winner, one.loser, *pick.evidence.line(*ends), margins)
        layer = int(line.margins.argmax())
        name, agreeing = pick.evidence.layers[layer], int((line.margins > 0).sum())
        votes = (
            f"Round {number}: {one.winner} over {one.loser}. The margin is the mean over the layers, "
            f"and {agreeing} of {len(line.margins)} are on the winner's side."
        )
        moments = f"“{name}”, the layer that favours {one.winner} most, in {len(line.shares)} models."
        parts += [
            Plot(f"layers-{number}", votes, partial(plots.votes, line)),
            Plot(f"line-{number}", moments, partial(plots.moments, line, layer, name)),
        ]
    lead = "The final round comes first." * (len(rounds) > 1)
    if len(rounds) > SHOWN_LINES:
        lead += f" The first {counted(len(rounds) - SHOWN_LINES, 'round')} of {len(rounds)} are not drawn."
    yield Section(LINES, lead, parts)


def _settings(pick: DatasetSelection) -> Facts:
    layers = pick.evidence.layers
    return [
        ("Rule", pick.method),
        ("Encoder", pick.encoder)
        if pick.encoder
        else ("Models", f"{len(pick.trials)}, trained on {', '.join(pick.trials)}"),
        ("Layers", f"{len(layers):,}, from “{layers[0]}” to “{layers[-1]}”"),
        ("Target", counted(pick.examples.count or 0, "example")),
        *(("Note", note) for note in pick.notes),
    ]
