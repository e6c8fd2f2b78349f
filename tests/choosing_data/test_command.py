import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from choosing_data.worlds import CANDIDATES, near, train

from neural_coherence._cli import main

SCRIPT = """
from choosing_data.worlds import network, train as fit

def train(mixture):
    print("fitting", mixture)
    return fit(mixture)
"""
DATA = [f"{name}={name}.npy" for name in CANDIDATES]


@pytest.fixture
def ncoh(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "trial.py").write_text(SCRIPT)
    for name, dataset in CANDIDATES.items():
        np.save(f"{name}.npy", dataset.tensors[0].numpy())
        np.save(f"like-{name}.npy", near(name).numpy())

    def run(arguments, data=DATA):
        return main(["select-data", *data, *arguments.split()]), *capsys.readouterr()

    return run


def test_a_training_function_runs_again_unless_a_store_is_named(ncoh):
    arguments = "--train trial.py:train --target like-high.npy --json"
    code, out, err = ncoh(arguments)
    assert (code, json.loads(out)["ranking"], err.count("fitting")) == (0, ["high", "mid", "low"], 3)
    assert err.startswith("The rule auto takes 3 trainings.")
    for store, trainings in (("", 3), (" --store trials", 3), (" --store trials", 0)):
        _, again, err = ncoh(arguments + store)
        assert (again, err.count("fitting")) == (out, trainings)


def test_several_targets(ncoh):
    _, out, _ = ncoh("--train trial.py:train --target a=like-low.npy b=like-high.npy --method paper --json")
    assert {name: pick["name"] for name, pick in json.loads(out)["targets"].items()} == {
        "a": "low",
        "b": "high",
    }


def test_checkpoints_are_ranked_without_training_and_a_broken_one_is_left_out(ncoh, tmp_path):
    for name in CANDIDATES:
        torch.save(train({name: 1}).state_dict(), f"{name}.pt")
    arguments = "--trained low=low.pt mid=mid.pt high=high.pt --model trial.py:network --target like-mid.npy"
    code, out, err = ncoh(arguments)
    assert code == 0, err
    assert (out.splitlines()[0].split(), "fitting" in err) == (["Pick", "mid"], False)
    (tmp_path / "high.pt").write_bytes(b"")
    code, out, _ = ncoh(arguments + " --json")
    assert (code, json.loads(out)["ranking"], list(json.loads(out)["left_out"])) == (
        0,
        ["mid", "low"],
        ["high"],
    )


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (DATA, "--target low.npy", "--encoder"),
        (DATA, "--target low.npy --train trial.py:train --trained low=low.pt", "not both"),
        (DATA, "--target low.npy --train trial.py:train --encoder folder", "only one"),
        (DATA, "--train trial.py:train", "Pass --target"),
        (DATA, "--train nowhere.py:train --target low.npy", "nowhere.py does not exist"),
        (DATA, "--train trial.py:nothing --target low.npy", "does not define nothing"),
        (DATA[:1], "--train trial.py:train --target low.npy", "Too few candidates"),
        (["low.npy", "mid.npy"], "--train trial.py:train --target low.npy", "as NAME=PATH"),
        (DATA[:1] * 2, "--train trial.py:train --target low.npy", "each name once"),
    ],
)
def test_bad_arguments_exit_with_2(ncoh, data, arguments, message):
    code, out, err = ncoh(arguments, data)
    assert (code, out) == (2, "")
    assert message in err


def test_help_does_not_import_torch():
    code = "import sys; from neural_coherence._cli import main; main(['select-data', '--help']); "
    done = subprocess.run(
        [sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], capture_output=True
    )
    assert done.returncode == 0
    assert b"--trained" in done.stdout
