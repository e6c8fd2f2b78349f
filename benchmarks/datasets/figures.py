"""The paper's Fig. 5 and 6."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neural_coherence as nc

from .contest import Contest
from .plan import PAPER, SHARES

TARGET, START, END = "mini_imagenet", "omniglot", "dtd10"  # of Fig. 6
LAYER = "block3.relu"
COLOURS = {name: f"C{index}" for index, name in enumerate(PAPER)}


def source_against_target(contests: Sequence[Contest], path: Path) -> None:
    figure = Figure((11, 2.7), layout="constrained")
    panels = dict(zip(PAPER, figure.subplots(1, len(PAPER), sharex=True), strict=True))
    marks = {}
    for contest in contests:
        panels[contest.target].set_title(f"target: {contest.target}", fontsize=10)
        for name, accuracy in contest.truth.items():
            source = contest.workspace.truth({name: 1}, name)
            marks[name] = panels[contest.target].scatter(source, accuracy, 18, COLOURS[name])
    figure.supxlabel("accuracy on the source's held-out classes (%)", fontsize=10)
    figure.supylabel("target accuracy (%)", fontsize=10)
    figure.legend(marks.values(), marks.keys(), title="trained on", loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)


def along_a_line(contest: Contest, path: Path) -> None:
    workspace, shares = contest.workspace, np.array([0, *SHARES, 1])
    examples = {name: workspace.data(name).train.images for name in (START, END)}
    examples[TARGET] = workspace.data(TARGET).pool[contest.draws[0]]
    mixtures = [{name: w for name, w in ((END, share), (START, 1 - share)) if w} for share in shares.tolist()]
    model = workspace.trial(mixtures[0])
    few = {name: images[:64] for name, images in examples.items()}
    recorder = nc.Recorder(model, source=examples[START], targets=few, include=LAYER)
    for step, mixture in enumerate(mixtures):
        model.load_state_dict(workspace.trial(mixture).state_dict())
        recorder.record(step)
    pair = {name: examples[name] for name in (START, END)}
    pick = nc.select_dataset(workspace.trial, pair, target=examples[TARGET], method="paper", log=None)

    figure = Figure((8, 2.9), layout="constrained")
    truth, moments = figure.subplots(1, 2, sharex=True)
    truth.plot(shares, contest.along(END, START), "o-", color=COLOURS[TARGET])
    truth.set(ylabel=f"accuracy on {TARGET} (%)", xticks=shares)
    truth.set_title("after full training", fontsize=10)
    for name in few:
        moments.plot(shares, recorder.trajectories[name].target[:, 0, 0], "o-", c=COLOURS[name], label=name)
    moments.set(ylabel=f"mean activation in {LAYER}")
    moments.set_title(f"after a tenth of it; Eq. 6 picks {pick.name}", fontsize=10)
    moments.legend(frameon=False, fontsize=9)
    figure.supxlabel(f"share of {END} in the training data; the rest is {START}", fontsize=10)
    figure.savefig(path, dpi=90)
