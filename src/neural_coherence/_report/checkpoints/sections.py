"""The sections under a checkpoint's first screen: which plots it gets, and how to read them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from neural_coherence._methods import paper
from neural_coherence._report.checkpoints import layer_plots, score_plots
from neural_coherence._report.checkpoints.basis import (
    Basis,
    agreements,
    every_pick,
    layers_decided,
    score_parts,
)
from neural_coherence._report.checkpoints.courses import Courses
from neural_coherence._report.checkpoints.timeline import Timeline
from neural_coherence._report.confidence import why_no_halves
from neural_coherence._report.content import Missing, Plot, Section
from neural_coherence._selection import Selection

SHOWN_LAYERS, LEADERS = 3, 8
COLUMNS = {"rank": "Rank", "step": "Step", "score": "Score", "source_score": "Source", "resampled": "Halves"}
FULL_SWEEP = ("nc.measure(...)  # without only_for", "ncoh report RUN --source ... --target ...")


def sections(choice: Selection, basis: Basis) -> Iterator[Section]:
    time = Timeline(choice)
    yield _training(time)
    if basis in (Basis.CONSENSUS, Basis.SPREAD):
        yield _evidence(time, basis)
    if basis is not Basis.SOURCE:
        yield _resampling(time)
    if not choice.run.has_source:
        reason = "This sweep left out the source's moments, which the rule does not read. To see the layers:"
        yield Section("Where target and source part ways", "", [Missing(reason, FULL_SWEEP)])
        return
    courses = Courses(choice.run)
    yield _maps(time, courses, basis)
    yield _layers(time, courses, basis)


def _training(time: Timeline) -> Section:
    choice = time.choice
    scores = "The rule picks its highest score, which serves only to rank the checkpoints."
    if choice.run.source_score is None:
        scores += " There is no source score to draw."
    if left_out := int(np.isinf(choice.scores).sum()):
        scores += f" It leaves {left_out} of the {len(choice.run)} checkpoints out of the running."
    picks, undefined = every_pick(choice)
    rules = "The rules share their examples, so their agreement is no independent check."
    rules += "".join(f" Not shown: {', '.join(names)} ({reason})." for reason, names in undefined.items())
    plots = [
        Plot("scores", scores, partial(score_plots.scores, time)),
        Plot("rules", rules, partial(score_plots.rules, time, picks)),
    ]
    return Section("The scores and the picks", "", plots)


def _evidence(time: Timeline, basis: Basis) -> Section:
    choice = time.choice
    caption = (
        "The rule's score is the sum of these two, here counted from the dashed line. "
        "Checkpoints far below the rest run off the plot."
    )
    plots = [Plot("evidence", caption, lambda: score_plots.parts(time, *score_parts(choice)))]
    lead = "A checkpoint loses points where target examples collapse together while the source's stay apart."
    if basis is Basis.CONSENSUS:
        lead = (
            "The run as a whole tends to guess the target's labels better than one checkpoint does, "
            "so each checkpoint is scored against that guess."
        )
        caption = (
            "A row is a target example, with the class that the run as a whole guesses for it. "
            "The target's part of the score is the mean of a column, weighted by how many examples there are."
        )
        if choice.run.target_domain.labels_are_outputs:
            caption += " The rule also mixes your labels into the guess, which this plot does not."
        plots.append(Plot("agreement", caption, lambda: score_plots.agreement(time, *agreements(choice))))
    return Section("The evidence that decided", lead, plots)


def _resampling(time: Timeline) -> Section:
    choice, target = time.choice, time.choice.run.target_domain
    part: Plot | Missing = Missing(why_no_halves(target.count, target.groups))
    if choice.resampled:
        caption = (
            "The rule, run again on halves of the target examples. They overlap with the whole set, "
            "so fresh examples would move the pick somewhat more."
        )
        part = Plot("resamples", caption, partial(score_plots.resamples, time))
    return Section("With other examples", "", [part], _leaders(choice))


def _leaders(choice: Selection) -> list[Sequence[str]]:
    table = choice.to_table()
    columns = {title: [table[key][i] for i in choice.ranking[:LEADERS]] for key, title in COLUMNS.items()}
    cells = {title: _aligned(column) for title, column in columns.items() if set(column) != {None}}
    return [list(cells), *zip(*cells.values(), strict=True)]


def _maps(time: Timeline, courses: Courses, basis: Basis) -> Section:
    choice, run = time.choice, time.choice.run
    role = {
        Basis.SPREAD: "The rule reads the map of spread. The map of direction is context.",
        Basis.DIVERGENCE: "The rule looks for layers whose source and target move in opposite directions.",
    }.get(basis, "This is context: the rule did not use these maps.")
    direction = (
        "The cosine between the source's move and the target's, in each layer's four moments, smoothed over "
        "training. Grey stands still."
    )
    spread = (
        "Spread is the share of a layer's energy that tells examples apart. In orange layers the target's "
        "examples look more alike than the source's. Grey has none."
    )
    parts: list[Plot | Missing] = [
        Plot("direction", direction, partial(layer_plots.direction, time, courses)),
        Plot("spread", spread, partial(layer_plots.spread, time, courses)),
    ]
    if run.target_domain.count == 1:
        parts[1] = Missing(
            "One target example has no spread. Pass at least 2 to compare it with the source's."
        )
    if choice.method.startswith("paper") and run.source_best:
        caption = (
            "What the rule reads: opposite slopes between a step and the dashed line, in each "
            "layer's strongest moment. Each layer votes for its darkest step."
        )
        values = paper.divergence(run)
        parts.insert(0, Plot("divergence", caption, partial(layer_plots.divergence, time, values)))
    return Section("Where target and source part ways", f"Layers run from input to output. {role}", parts)


def _layers(time: Timeline, courses: Courses, basis: Basis) -> Section:
    run, shares, decided = time.choice.run, time.choice.layers, layers_decided(time.choice, basis)
    layers = [run.layers.index(name) for name in shares] or courses.least_coherent()
    if not layers:
        return Section("Single layers", "", [Missing("No layer moves on both the source and the target.")])
    if not shares:
        title, lead = "The least coherent layers", "Context: here source and target move least alike."
    elif not decided:
        title = "The layers that differ most"
        lead = (
            "Context, since they did not decide: here the pick keeps the target's examples further apart "
            "than the dashed checkpoint does."
        )
    else:
        title, lead = "The layers that mattered most", "These speak most strongly for the pick."
    plots = []
    for place, layer in enumerate(layers[:SHOWN_LAYERS], 1):
        name = run.layers[layer]
        where = f"“{name}” is layer {layer + 1} of {len(run.layers)}."
        if shares and decided:
            where += f" It has {shares[name]:.0%} of the layers' say."
        course = "The same as two smoothed paths, the target's in bold: blue together, red where they part."
        plots += [
            Plot(f"moments-{place}", where, partial(layer_plots.moments, time, layer)),
            Plot(f"course-{place}", course, partial(layer_plots.course, time, courses, layer)),
        ]
    return Section(title, lead, plots)


def _aligned(column: Sequence[float | None]) -> list[str]:
    """With as many decimals each as give the largest four digits."""
    largest = max(abs(value or 0) for value in column) or 1
    decimals = np.clip(3 - math.floor(math.log10(largest)), 0, 8)
    return ["" if x is None else format(x, "," if isinstance(x, int) else f"z,.{decimals}f") for x in column]
