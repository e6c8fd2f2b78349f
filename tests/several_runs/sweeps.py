"""Real runs on one task, of which a haze ruins the one that is best on the source and spares another."""

import copy
from functools import cache

import torch
from shifts.patterns import SOURCE, UNSEEN, accuracy, fit, hazy, images, network, saved_run
from torch import nn

import neural_coherence as nc

TWENTY = hazy(images(20, 3)[0]), images(20, 3)[1]
TARGET = hazy(UNSEEN[0]), UNSEEN[1]


def robust():
    return nn.Sequential(nn.InstanceNorm2d(3), *network())


MODELS = {"frail": network, "robust": robust}


@cache
def _robust_history():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, states = robust(), []
        fit(model, *images(512, 0), 5, after_epoch=lambda _: states.append(copy.deepcopy(model.state_dict())))
    return states[2:]


def robust_run(folder, metric="val_acc", scored=lambda share: min(share, 0.97) - 0.01):
    """Its log has it just behind the other on the source."""
    folder.mkdir(parents=True)
    for epoch, state in enumerate(_robust_history()):
        (model := robust()).load_state_dict(state)
        saved = {"state_dict": state, "epoch": epoch, metric: scored(accuracy(model, *SOURCE))}
        torch.save(saved, folder / f"epoch-{epoch}.pt")
    return folder


def saved_sweep(folder, **logging):
    return {"robust": robust_run(folder / "robust", **logging), "frail": saved_run(folder / "frail")}


def measured(folders, source=SOURCE, target=TWENTY[0], **options):
    return {
        name: nc.measure(MODELS[name](), folder, source=source, target=target, **options)
        for name, folder in folders.items()
    }


def on_the_target(name, path):
    (model := MODELS[name]()).load_state_dict(torch.load(path)["state_dict"])
    return accuracy(model, *TARGET)
