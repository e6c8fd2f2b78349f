"""The inputs behind the files in `format-1/`, which release 0.1.0 wrote when it ran this script."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

import neural_coherence as nc

STEPS = range(8)
SCORES = [0.42, 0.61, 0.70, 0.74, 0.73, 0.75, 0.745, 0.74]
RULES = (
    *("auto", "retention", "paper", "paper-unweighted", "abe", "source-val", "last", "entropy"),
    *("nuclear-norm", "rankme", "target-val", "nce", "parc", "logme"),
)


def numbers(seed, *shape):
    return torch.tensor(np.random.RandomState(seed).randn(*shape), dtype=torch.float32)


SOURCE, TARGET = numbers(100, 12, 4), (1.5 * numbers(101, 6, 4) + 1, torch.tensor([0, 1, 2, 0, 1, 1]))
CANDIDATES = {"near": numbers(102, 20, 4) + 1, "far": numbers(103, 20, 4) - 2}


def network(step=0):
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 3))
    for seed, parameter in enumerate(model.parameters()):
        parameter.data = numbers(seed, *parameter.shape) + 0.3 * numbers(
            10 * step + seed + 10, *parameter.shape
        )
    return model


def sweep(folder, **options):
    folder.mkdir()
    for step in STEPS:
        torch.save(network(step).state_dict(), folder / f"epoch-{step}.pt")
    return nc.measure(network(), folder, source=SOURCE, target=TARGET, source_score=SCORES, **options)


def recorder(model, folder):
    return nc.Recorder(model, source=SOURCE, target=TARGET, folder=folder, keep=3)


def record(recorder, model, steps):
    for step in steps:
        model.load_state_dict(network(step).state_dict())
        recorder.record(step, SCORES[step])


def search(train, store):
    return nc.select_dataset(train, CANDIDATES, target=TARGET[0], store=store, log=None)


def picks(run):
    """Each rule's ranking, stability and scores, under either head."""
    found = {}
    for rule, head in [*((rule, "reuse") for rule in RULES), ("auto", "new")]:
        choice = nc.select_checkpoint(run, rule, head=head)
        scores = np.nan_to_num(choice.scores, neginf=-99).round(5).tolist()
        found[f"{rule}, {head}"] = {
            "ranking": list(choice.ranking),
            "stability": choice.stability,
            "scores": scores,
        }
    return found


if __name__ == "__main__":
    run = sweep(Path("run"), store="result.ncoh")
    model = network()
    record(first := recorder(model, "recording"), model, STEPS[:5])
    pick = search(lambda mixture: network(len(next(iter(mixture)))), "trials")
    pinned = {
        "picks": picks(run),
        "notes": list(run.header.notes),
        "state": first.state_dict(),
        "data": pick.to_dict(),
    }
    Path("pinned.json").write_text(json.dumps(pinned) + "\n")
