"""Stored numbers are reused for the very same computation, and for no other."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from core.small import assert_same_run, counting, network, rows, save_run
from torch import nn

import neural_coherence as nc

MODEL = """
from argparse import Namespace
import torch
from torch import nn

SHIFT = 1.0

def helper(x, power=1):
    return x**power + SHIFT

class Base(nn.Module):
    GAIN = 1.0

    def features(self, x):
        return helper(x) * self.GAIN * self.twice

    @property
    def twice(self):
        return 2.0

class Net(Base):
    def __init__(self):
        super().__init__()
        self.a, self.act = nn.Linear(4, 3), nn.LeakyReLU(0.1)
        self._private, self.table, self.args = 3.0, {"scale": 4.0}, Namespace(scale=5.0)
        self.mean = torch.tensor(6.0)
        self.register_buffer("unsaved", torch.tensor(7.0), persistent=False)
        self.calls, self.last, self.epochs_done = 0, None, 10

    def forward(self, x):
        self.calls += 1
        self.last = x
        scale = self._private + self.table["scale"] + self.args.scale + self.unsaved
        return self.act(self.a(self.features(x - self.mean) * scale))

    def report(self):
        return "unused"
"""


def build(code: str = MODEL) -> nn.Module:
    """As in a notebook: the class has no file."""
    names = {"__name__": "__main__"}
    exec(code, names)
    return names["Net"]()


def measured_again(model, folder, **options) -> int:
    """How many checkpoints a rerun measures, with its witness. The result must be that of a fresh start."""
    with counting() as measured:
        run = nc.measure(model, folder, **options, store="result.ncoh")
    assert_same_run(run, nc.measure(model, folder, **options))
    assert_same_run(nc.load("result.ncoh"), run)
    return len(measured)


def test_only_new_or_changed_checkpoints_are_measured(folder, examples):
    model = network()
    assert [measured_again(model, folder, **examples) for _ in range(2)] == [4, 1]
    save_run(folder, [4, 5])
    model(rows(6))  # training went on
    assert measured_again(model, folder, **examples) == 3
    torch.save(network(77).state_dict(), folder / "epoch-1.pt")
    (folder / "epoch-0.pt").unlink()
    assert measured_again(model, folder, **examples) == 2
    assert measured_again(model, Path(shutil.move(folder, "moved")), **examples) == 1


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({"target": rows(5, seed=1) + 1.001}, 4),
        ({"source": rows(13)}, 4),
        ({"source": (rows(12), torch.arange(12) % 3)}, 4),
        ({"max_source": 6}, 4),
        ({"exclude": "0"}, 4),
        ({"forward": lambda model, batch: model(-batch)}, 5),
        ({"source": list(rows(12))}, 1),
        ({"source_score": [1, 4, 3, 2]}, 1),
    ],
)
def test_changed_examples_and_settings(change, count, folder, examples):
    measured_again(network(), folder, **examples)
    assert measured_again(network(), folder, **examples | change) == count
    assert measured_again(network(), folder, **examples) == 1


def test_another_precision_is_measured_again(folder, examples):
    assert [measured_again(model, folder, **examples) for model in (network(), network().double())] == [4, 4]


@pytest.mark.parametrize(
    ("old", "new", "count"),
    [
        ("x - self.mean", "x + self.mean", 3),
        ("SHIFT = 1.0", "SHIFT = 2.0", 3),
        ("power=1", "power=2", 3),
        ("+ SHIFT", "- SHIFT", 3),
        ("GAIN = 1.0", "GAIN = 2.0", 3),
        ("helper(x) *", "helper(x) +", 3),
        ("LeakyReLU(0.1)", "LeakyReLU(0.2)", 2),
        *((f"{number}.0", f"{number}.5", 3) for number in range(2, 8)),
        ("SHIFT = 1.0", "# A comment moves every line.\nSHIFT = 1.0", 1),
        ("unused", "still unused", 1),
        ("0, None, 10", "50, None, 20", 1),
    ],
)
def test_changed_model_code(old, new, count, tmp_path, examples):
    folder, model = save_run(tmp_path / "run", [0, 1], lambda _: build()), build()
    assert [measured_again(model, folder, **examples) for _ in range(2)] == [2, 1]
    assert old in MODEL
    assert measured_again(build(MODEL.replace(old, new)), folder, **examples) == count


def test_what_a_forward_function_holds_counts(folder, examples):
    class Scaled:
        def __init__(self, scale):
            self.scale = scale

        def __call__(self, model, batch):
            return model(batch * self.scale)

    def closure(scale):
        return lambda model, batch: model(batch * scale)

    measured_again(network(), folder, **examples)
    for kind, scales in ((Scaled, (2, 2, 3)), (closure, (4, 4, 5))):
        counts = [measured_again(network(), folder, **examples, forward=kind(scale)) for scale in scales]
        assert counts == [5, 1, 5]


def test_hooks_and_the_surroundings_count(folder, examples, monkeypatch):
    model = network()
    model[0].register_forward_hook(lambda *call: call[2] * float(os.environ["GAIN"]))
    for gain, count in (("1", 4), ("2", 5), ("1", 1)):
        monkeypatch.setenv("GAIN", gain)
        assert measured_again(model, folder, **examples) == count


def test_an_interrupted_sweep_of_an_edited_model_mixes_no_numbers(folder, examples):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    edited = examples | {"forward": lambda model, batch: model(2 * batch)}
    measured_again(network(), folder, **examples)
    with pytest.raises(KeyboardInterrupt):
        nc.measure(network(), folder, **edited, store="result.ncoh", progress=interrupt)
    assert measured_again(network(), folder, **edited) == 3
    assert measured_again(network(), folder, **examples) == 1
