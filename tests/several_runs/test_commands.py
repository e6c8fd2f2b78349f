import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from several_runs.sweeps import TWENTY, on_the_target, saved_sweep
from shifts.patterns import SOURCE, network

from neural_coherence._cli import main
from neural_coherence._cli.results import named

EXAMPLES = "--source source.npz --target target.npy"
GIVEN = f"{EXAMPLES} --model nets.py:network --model robust=nets.py:robust"


@pytest.fixture
def ncoh(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    saved_sweep(tmp_path / "sweep")
    np.savez("source.npz", x=SOURCE[0], y=SOURCE[1])
    np.save("target.npy", TWENTY[0])
    Path("nets.py").write_text("from several_runs.sweeps import network, robust\n")

    def run(line):
        code, printed = main(shlex.split(line)), capsys.readouterr()
        return printed.err if code else json.loads(printed.out) if "--json" in line else printed.out

    return run


def test_folders_a_folder_of_them_and_stored_results_agree(ncoh):
    wanted = ncoh(f"select sweep/frail sweep/robust {GIVEN} --json")
    assert (wanted["name"], wanted["source_val"]["name"]) == ("robust", "frail")
    assert ncoh(f"select sweep {GIVEN} --json")["ranking"] == wanted["ranking"]
    for name, model in {"frail": "network", "robust": "robust"}.items():
        ncoh(f"measure sweep/{name} {EXAMPLES} --model nets.py:{model}")
    assert ncoh("select frail.ncoh robust.ncoh --json")["ranking"] == wanted["ranking"]


def test_the_answer_the_page_and_the_mean(ncoh):
    printed = ncoh(f"select sweep {GIVEN} --report why.html --show-examples --average mean.pt")
    assert printed.startswith("Pick       robust: ")
    assert "Rank 2     frail" in printed
    assert "Which run to ship" in Path("why.html").read_text()
    assert on_the_target("robust", "mean.pt") > 0.8


def test_ship_takes_single_checkpoints_by_name(ncoh):
    found = ncoh(f"ship sweep/frail/epoch-8.pt robust=sweep/robust/epoch-2.pt {GIVEN} --out out.pt --json")
    assert [row["name"] for row in found["runs"]["ranking"]] == ["robust", "epoch-8.pt"]
    assert on_the_target("robust", "out.pt") > 0.8


def test_a_diverged_run_is_left_out_and_any_other_fault_is_an_error(ncoh):
    Path("sweep/diverged").mkdir()
    state = {key: value * torch.nan for key, value in network().state_dict().items() if value.ndim}
    torch.save({"state_dict": network().state_dict() | state, "epoch": 1}, "sweep/diverged/epoch-1.pt")
    found = ncoh(f"select sweep {GIVEN} --json")
    assert len(found["ranking"]) == 2
    assert any("the run diverged" in warning for warning in found["warnings"])
    shutil.rmtree("sweep/diverged")
    assert "In the run robust" in ncoh(f"select sweep {EXAMPLES} --model nets.py:network")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"select sweep {GIVEN} --store all.ncoh", "holds one run"),
        (f"select sweep {GIVEN} --method abe", "one run"),
        (f"select sweep {GIVEN} --model large=nets.py:robust", "none of the runs"),
        (f"select sweep {GIVEN} --model nets.py:robust", "given twice"),
        (f"select sweep/frail sweep/frail/ {GIVEN}", "given twice"),
        (f"select a=sweep/frail a=sweep/robust {GIVEN}", "Two runs"),
        (f"select sweep/frail old.ncoh {GIVEN}", "holds measurements"),
        (f"select {GIVEN}", "Name a run"),
    ],
)
def test_bad_input_names_its_cause(ncoh, line, cause):
    assert cause in ncoh(line)


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["a/x/checkpoints", "a/y/checkpoints"], ["x", "y"]),
        (["r/a/x", "r/a/x/y"], ["x", "x/y"]),
        (["r/a/best.pt", "r/b/best.pt"], ["a", "b"]),
        (["hf://timm/resnet18", "timm/resnet50", "my/runs/a"], ["timm/resnet18", "timm/resnet50", "a"]),
        (["s3://key:secret@b/x", "s3://key:secret@b/y"], ["x", "y"]),
    ],
)
def test_runs_go_by_what_tells_them_apart(given, names):
    assert [*named(given)] == names
