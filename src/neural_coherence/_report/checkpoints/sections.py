"""The sections under a checkpoint's first screen: which plots it gets, and how to read them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from neural_coherence._errors import CoherenceError, UndefinedRuleError
from neural_coherence._report.checkpoints import layer_plots, score_plots
from neural_coherence._report.checkpoints.moment_paths import MomentPaths
from neural_coherence._report.checkpoints.timeline import Timeline
from neural_coherence._report.confidence import why_no_halves
from neural_coherence._report.content import Missing, Plot, Section
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection

SHOWN_LAYERS, LEADERS = 3, 8
COLUMNS = {"rank": "Rank", "step": "Step", "score": "Score", "source_score": "Source", "resampled": "Halves"}
NEEDS_SOURCE = "it needs the source's moments, which this sweep left out"
FULL_SWEEP = ("nc.measure(...)  # without only_for", "ncoh report RUN --source ... --target ...")


def sections(choice: Selection) -> Iterator[Section]:
    time = Timeline(choice)
    yield _training(time)
    if "target" in choice.verdict.parts:
        yield _evidence(time)
    if choice.verdict.examples != 0:
        yield _resampling(time)
    if not choice.run.has_source:
        reason = "This sweep left out the source's moments, which the rule does not read. To see the layers:"
        yield Section("Where target and source part ways", "", [Missing(reason, FULL_SWEEP)])
        return
    paths = MomentPaths(choice.run)
    yield _maps(time, paths)
    yield _layers(time, paths)


def _training(time: Timeline) -> Section:
    choice = time.choice
    scores = "The rule picks its highest score, which serves only to rank the checkpoints."
    if choice.run.source_score is None:
        scores += " There is no source score to draw."
    if left_out := int(np.isinf(choice.scores).sum()):
        scores += f" It leaves {left_out} of the {len(choice.run)} checkpoints out of the running."
    picks, undefined = _every_pick(choice)
    rules = "The rules share their examples, so their agreement is no independent check."
    rules += "".join(f" Not shown: {', '.join(names)} ({reason})." for reason, names in undefined.items())
    plots = [
        Plot("scores", scores, partial(score_plots.scores, time)),
        Plot("rules", rules, partial(score_plots.rules, time, picks)),
    ]
    return Section("The scores and the picks", "", plots)


def _every_pick(choice: Selection) -> tuple[dict[str, int], dict[str, list[str]]]:
    """The index that each rule picks, and the rules that cannot pick, by the reason."""
    picks: dict[str, int] = {}
    undefined: dict[str, list[str]] = {}
    for method, rule in RULES.items():
        try:
            picks[method] = replace(choice, verdict=rule.judge(choice.run, choice.head)).index
        except CoherenceError as error:
            reason = str(error) if isinstance(error, UndefinedRuleError) else NEEDS_SOURCE
            undefined.setdefault(reason, []).append(method)
    return picks, undefined


def _evidence(time: Timeline) -> Section:
    parts = time.choice.verdict.parts
    caption = (
        "The rule's score is the sum of these two, here counted from the dashed line. "
        "Checkpoints far below the rest run off the plot."
    )
    plots = [Plot("evidence", caption, partial(score_plots.parts, time, parts["source"], parts["target"]))]
    lead = f"The rule goes by {time.choice.evidence}."
    if "spread" in parts:
        lead = (
            "A checkpoint loses points where target examples collapse together and the source's stay apart."
        )
    if "agreement" in parts:
        lead = (
            "The run as a whole tends to guess the target's labels better than one checkpoint does, "
            "so each checkpoint is scored against that guess."
        )
        guess = ", with the class that the run as a whole guesses for it" * ("consensus" in parts)
        caption = (
            f"A row is a target example{guess}. "
            "The target's part of the score is the mean of a column, weighted by how many examples there are."
        )
        plots.append(Plot("agreement", caption, partial(score_plots.agreement, time)))
    return Section("The evidence that decided", lead, plots)


def _resampling(time: Timeline) -> Section:
    choice = time.choice
    part: Plot | Missing = Missing(why_no_halves(choice))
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


def _maps(time: Timeline, paths: MomentPaths) -> Section:
    verdict, run = time.choice.verdict, time.choice.run
    role = "This is context: the rule did not use these maps."
    if "spread" in verdict.parts:
        role = "The rule reads the map of spread. The map of direction is context."
    elif verdict.layers_decided:
        role = "The rule looks for layers whose source and target move in opposite directions."
    direction = (
        "The cosine between the source's move and the target's, in each layer's four moments, smoothed over "
        "training. Grey stands still."
    )
    spread = (
        "Spread is the share of a layer's energy that tells examples apart. In orange layers the target's "
        "examples look more alike than the source's. Grey has none."
    )
    parts: list[Plot | Missing] = [
        Plot("direction", direction, partial(layer_plots.direction, time, paths)),
        Plot("spread", spread, partial(layer_plots.spread_map, time, paths)),
    ]
    if run.target_domain.count == 1:
        parts[1] = Missing(
            "One target example has no spread. Pass at least 2 to compare it with the source's."
        )
    if (values := verdict.parts.get("divergence")) is not None:
        caption = (
            "What the rule reads: opposite slopes between a step and the dashed line, in each "
            "layer's strongest moment. Each layer votes for its darkest step."
        )
        parts.insert(0, Plot("divergence", caption, partial(layer_plots.divergence, time, values)))
    return Section("Where target and source part ways", f"Layers run from input to output. {role}", parts)


def _layers(time: Timeline, paths: MomentPaths) -> Section:
    run, shares, decided = time.choice.run, time.choice.layers, time.choice.verdict.layers_decided
    layers = [run.layers.index(name) for name in shares] or paths.least_coherent()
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
            Plot(f"course-{place}", course, partial(layer_plots.course, time, paths, layer)),
        ]
    return Section(title, lead, plots)


def _aligned(column: Sequence[float | None]) -> list[str]:
    """With as many decimals each as give the largest four digits."""
    largest = max(abs(value or 0) for value in column) or 1
    decimals = np.clip(3 - math.floor(math.log10(largest)), 0, 8)
    return ["" if x is None else format(x, "," if isinstance(x, int) else f"z,.{decimals}f") for x in column]
