"""`ncoh`, from a folder to an answer."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from core.small import FACTORY, counting, network, rows, save_run
from PIL import Image
from torch import nn

import neural_coherence as nc

GIVEN = ("--model", "model.py:build", "--source", "source.npy", "--target", "target.npy")


@pytest.fixture(autouse=True)
def files(isolated, folder, examples):
    Path("model.py").write_text(FACTORY)
    Path("scores.csv").write_text("epoch,val_acc\n0,0.50\n1,0.75\n2,0.74\n3,0.70\n")
    for name, values in {**examples, "other": rows(3, seed=2), "wide": rows(3, 6)}.items():
        np.save(name, values)


def test_select_agrees_with_the_library(ncoh, folder, examples):
    choice = nc.select_checkpoint(nc.measure(network(), folder, **examples, source_score="scores.csv"))
    printed = json.loads(ncoh("select", "run", *GIVEN, "--scores", "scores.csv", "--json"))
    assert (printed["path"], printed["step"], printed["method"]) == (choice.path, choice.step, "auto")
    assert choice.path in ncoh("select", "run", *GIVEN, "--scores", "scores.csv")
    assert sorted(path.name for path in folder.iterdir()) == [f"epoch-{epoch}.pt" for epoch in range(4)]


@pytest.mark.parametrize(
    ("options", "step"),
    [(["last"], 3), (["source-val"], 1), (["source-val", "--lower-is-better"], 0)],
)
def test_method(options, step, ncoh):
    printed = json.loads(
        ncoh("select", "run", *GIVEN, "--scores", "scores.csv", "--json", "--method", *options)
    )
    assert (printed["method"], printed["step"]) == (options[0], step)


def test_per_cent_and_fractions_give_the_same_ranking(ncoh):
    Path("cent.csv").write_text("epoch,val_acc\n0,50\n1,75\n2,74\n3,70\n")
    results = [
        ncoh("select", "run", *GIVEN, "--scores", file, "--json") for file in ("scores.csv", "cent.csv")
    ]
    fractions, per_cent = ([one["step"] for one in json.loads(result)["ranking"]] for result in results)
    assert fractions == per_cent


def test_several_targets(ncoh):
    ncoh("measure", "run", *GIVEN[:4], "--target", "a=target.npy", "b=other.npy")
    both = json.loads(ncoh("select", "run.ncoh", "--json"))["targets"]
    assert list(both) == ["a", "b"]
    assert json.loads(ncoh("select", "run.ncoh", "--target", "b", "--json")) == both["b"]
    assert both["a"]["ranking"] == json.loads(ncoh("select", "run", *GIVEN, "--json"))["ranking"]
    assert "a, b" in ncoh("select", "run.ncoh", "--target", "c", status=2)
    assert "one target" in ncoh("select", "run.ncoh", "--average", "mean.pt", status=2)


def test_measure_then_more_training(ncoh, folder):
    assert "Stored 4 checkpoints x 4 layers in out.ncoh" in ncoh("measure", "run", *GIVEN, "-o", "out.ncoh")
    save_run(folder, [4])
    (folder / "epoch-5.pt").touch()
    with counting() as measured:
        printed = ncoh("measure", "run", *GIVEN, "-o", "out.ncoh")
    assert "Stored 5 checkpoints" in printed and "epoch-5.pt" in printed and len(measured) == 2


def test_a_models_prints_stay_out_of_the_json(ncoh):
    Path("model.py").write_text(FACTORY + "print('building')\n")
    assert json.loads(ncoh("select", "run", *GIVEN, "--json"))["method"] == "auto"
    assert json.loads(ncoh("inspect", "run", *GIVEN, "--json"))["problems"] == []


@pytest.mark.parametrize("damage", ["truncated", "flipped", "overwritten", "newer"])
def test_select_keeps_a_cache_and_recovers_from_a_damaged_one(damage, ncoh):
    with counting() as measured:
        first = ncoh("select", "run", *GIVEN)
        assert ncoh("select", "./run/", *GIVEN) == first
    assert len(measured) == 4 + 1
    (cached,) = Path("cache/neural-coherence").iterdir()
    ncoh("select", "run", *GIVEN, "--store", "mine.ncoh")
    for file in (cached, Path("mine.ncoh")):
        content = file.read_bytes()
        changed = {"truncated": content[:20_000], "flipped": content.replace(b"moments", b"momenta")}
        file.write_bytes(changed.get(damage, content if damage == "newer" else b"junk" * 99))
        if damage == "newer":
            with closing(sqlite3.connect(file)) as database:
                database.execute("PRAGMA user_version = 99")
    content = Path("mine.ncoh").read_bytes()
    assert ncoh("select", "run", *GIVEN) == first
    assert "mine.ncoh" in ncoh("select", "run", *GIVEN, "--store", "mine.ncoh", status=2)
    assert "mine.ncoh" in ncoh("select", "mine.ncoh", status=2)
    assert Path("mine.ncoh").read_bytes() == content


def drifted(epoch):
    model = network()
    for parameter in model.parameters():
        parameter.data += 0.01 * epoch
    return model


def test_average_loads_with_torch(ncoh):
    save_run(Path("run"), range(4), drifted)
    ncoh("measure", "run", *GIVEN, "--scores", "scores.csv")
    options = "--method", "source-val", "--average", "mean.pt", "--top", 2, *GIVEN[:2]
    assert json.loads(ncoh("select", "run.ncoh", *options, "--json"))["average"]["steps"] == [1, 2]
    model = network()
    model.load_state_dict(torch.load("mean.pt"))
    torch.testing.assert_close(model[0].weight, drifted(1.5)[0].weight)
    assert "exists already" in ncoh("select", "run.ncoh", *options, status=2)


def test_average_keeps_precision_counters_and_masks(tmp_path, examples):
    def build(epoch):
        model = drifted(epoch).half()
        model.register_buffer("mask", torch.tensor([0, -torch.inf]).half())
        model[1].num_batches_tracked += epoch
        return model

    choice = nc.select_checkpoint(
        nc.measure(build(0), save_run(tmp_path / "half", range(3), build), **examples), "last"
    )
    assert nc.average(choice, "mean.pt", model=build(0), top=9) == (2, 1, 0)
    expected = build(2).state_dict()
    for key, _ in build(0).named_parameters():
        expected[key] = torch.stack([build(epoch).state_dict()[key] for epoch in range(3)]).mean(0)
    torch.testing.assert_close(torch.load("mean.pt"), expected)
    Path(choice.run.paths[0]).unlink()
    with pytest.raises(nc.CoherenceError, match=r"Cannot use .*epoch-0.pt: the file does not exist"):
        nc.average(choice, "second.pt", model=build(0), top=3)


def test_a_folder_for_each_class_gives_the_accuracy(ncoh):
    Path("colours.py").write_text(
        "from torch import nn\n"
        "def build(): return nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())"
    )
    for colour in ("blue", "green", "red"):
        Path("val", colour).mkdir(parents=True)
        for index in range(2):
            Image.new("RGB", (8, 8), colour).save(f"val/{colour}/{index}.png")

    def build(epoch):
        """Its outputs are these channels; blue, green, red is right."""
        model = nn.Sequential(nn.Conv2d(3, 3, 1))
        model[0].weight.data = torch.eye(3)[[[1, 0, 2], [2, 1, 0], [0, 1, 2]][epoch], :, None, None]
        model[0].bias.data.zero_()
        return model

    save_run(Path("colours"), range(3), build)
    ncoh("measure", "colours", "--model", "colours.py:build", "--source", "val", "--target", "val/red/*.png")
    np.testing.assert_allclose(nc.load("colours.ncoh").source_score, [0, 1, 1 / 3])


def test_inspect_measures_nothing(ncoh, folder):
    (folder / "epoch-4.pt").touch()
    with counting() as measured:
        text = ncoh("inspect", "run", *GIVEN, "--scores", "scores.csv")
        found = json.loads(ncoh("inspect", "run", *GIVEN[:4], "--scores", "scores.csv", "--json"))
    assert not measured and not Path("cache").exists()
    assert re.search(r"Layers +4: 0, 1, 2, 3\n", text) and re.search(r"Skipped +run/epoch-4.pt: ", text)
    assert re.search(r"Score +val_acc, higher", text) and re.search(r"1 +0.75 +run/epoch-1.pt", text)
    assert [one["score"] for one in found["checkpoints"]] == [0.5, 0.75, 0.74, 0.7]
    assert (found["layers"], found["weights"], found["problems"]) == (["0", "1", "2", "3"], "raw", [])


def test_inspect_lists_what_would_stop_the_sweep(ncoh):
    assert re.search(r"Problem .*--model(?s:.*)epoch-3.pt", ncoh("inspect", "run"))
    assert "Pass --source" in ncoh("inspect", "run", *GIVEN[:2])
    assert re.search(r"Problem .*shape \[6\]", ncoh("inspect", "run", *GIVEN[:4], "--target", "wide.npy"))


def replaced(option: str, value: str) -> list[str]:
    return [
        "run",
        *(value if before == option else one for before, one in zip(("", *GIVEN), GIVEN, strict=False)),
    ]


@pytest.mark.parametrize("command", ["select", "measure"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", *GIVEN], "nowhere does not exist"),
        (["empty", *GIVEN], "holds no checkpoints"),
        (["run"], "needs --source"),
        (["run", *GIVEN[2:]], "--model timm:NAME"),
        (replaced("--model", "model.py:other"), "do not fit"),
        (replaced("--model", "model.py:scripted"), "No layer"),
        (replaced("--model", "missing.py:build"), "missing.py does not exist"),
        (replaced("--target", "empty"), "target examples"),
        (replaced("--target", "missing.png"), "missing.png"),
        (replaced("--target", "broken.png"), "broken.png is unreadable"),
        (replaced("--target", "wide.npy"), "shape [6]"),
        (replaced("--target", "huge.npy"), "infinite activations"),
        (["run", *GIVEN, "--scores", "missing.csv"], "missing.csv"),
        (["run", *GIVEN, "--include", "conv"], "No layer matches"),
        (["run", *GIVEN, "--device", "abacus"], "Cannot use device"),
        (["run", *GIVEN, "--image-size", "99999"], "99"),
        (["run", *GIVEN, "--batch-size", "many"], "many"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_bad_input_exits_with_2(command, arguments, message, ncoh):
    Path("empty").mkdir()
    Path("broken.png").write_text("no picture")
    np.save("huge", rows(3) * 1e37)
    others = "import torch\nother = lambda: nn.Linear(4, 2)\nscripted = lambda: torch.jit.script(build())\n"
    Path("model.py").write_text(FACTORY + others)
    assert message in ncoh(command, *arguments, status=2)
    assert not list(Path().rglob("*.ncoh"))


def test_bad_choices_for_select(ncoh):
    ncoh("measure", "run", *GIVEN)
    assert "source-val" in ncoh("select", "run.ncoh", "--method", "best", status=2)
    assert "no stored result" in ncoh("select", "missing.ncoh", status=2)
    assert "measured already" in ncoh("select", "run.ncoh", "--source", "other.npy", status=2)
    assert "--model" in ncoh("select", "run.ncoh", "--average", "mean.pt", status=2)
    assert "no stored result" in ncoh("measure", "run", *GIVEN, "-o", "model.py", status=2)
    assert Path("model.py").read_text() == FACTORY


def test_help_and_stored_results_import_no_torch(ncoh):
    ncoh("measure", "run", *GIVEN)
    script = (
        "import sys, neural_coherence as nc; from neural_coherence._cli import main\n"
        "for line in ('--help', 'select --help', 'measure --help', 'inspect --help', 'select run.ncoh'):\n"
        "    assert main(line.split()) == 0\n"
        "print(nc.select_checkpoint(nc.load('run.ncoh')))\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "--target" in done.stdout and "epoch-" in done.stdout


def test_one_checkpoint_can_be_measured_but_gives_no_choice(files, ncoh):
    assert "Save each epoch" in ncoh("select", "run/epoch-0.pt", *GIVEN, status=2)
    ncoh("measure", "run/epoch-0.pt", *GIVEN, "--out", "one.ncoh")
    assert "Too few" in ncoh("select", "one.ncoh", status=2)
