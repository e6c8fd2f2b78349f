"""What release 0.1.0 picked is still picked, and what it stored still opens and resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from released import world

import neural_coherence as nc
from neural_coherence._datasets import store

FILES = Path(__file__).parent / "format-1"
PINNED = json.loads((FILES / "pinned.json").read_text())


@pytest.fixture
def files(tmp_path):
    return Path(shutil.copytree(FILES, tmp_path / "files"))


def assert_pinned(run):
    for name, found in world.picks(run).items():
        pinned = PINNED["picks"][name]
        if name == "auto, reuse":  # its weights are the library's to improve
            assert found["ranking"][0] == pinned["ranking"][0]
            continue
        assert (found["ranking"], found["stability"]) == (pinned["ranking"], pinned["stability"]), name
        np.testing.assert_allclose(found["scores"], pinned["scores"], atol=2e-4)


def test_a_sweep_picks_what_it_did(tmp_path):
    assert_pinned(world.sweep(tmp_path / "run"))


def test_a_result_opens_whole_and_can_be_saved_again(files):
    run = nc.load(files / "result.ncoh")
    assert_pinned(run)
    assert (list(run.header.notes), list(run.source_score)) == (PINNED["notes"], world.SCORES)
    run.save(files / "copy.ncoh")
    assert_pinned(nc.load(files / "copy.ncoh"))


def test_a_result_takes_its_run_from_a_new_place(files):
    world.sweep(files / "moved", store=files / "result.ncoh")
    assert_pinned(run := nc.load(files / "result.ncoh"))
    assert Path(nc.select_checkpoint(run).path).parent == files / "moved"


def test_a_recording_resumes(files):
    state = json.loads(PINNED["state"]["json"])
    state["place"]["folder"] = str(files / "recording")
    recorder = world.recorder(model := world.network(), files / "recording")
    recorder.load_state_dict({"json": json.dumps(state)})
    restored = recorder.restore()
    assert model[0].weight.equal(world.network(restored)[0].weight)
    world.record(recorder, model, world.STEPS[5:])
    assert_pinned(nc.load(files / "recording/trajectories.ncoh"))


def test_dataset_trials_are_not_trained_again(files, monkeypatch):
    torch_then = "torch.nn.modules.linear 2.14.1+cu130 7c9265924678e51e0bfd5352a290856e"
    monkeypatch.setattr(store, "_torch_in_format_1", lambda: torch_then)
    found = world.search(lambda mixture: pytest.fail("trained again"), files / "trials").to_dict()
    assert found["ranking"] == PINNED["data"]["ranking"]
    assert found["comparisons"] == [pytest.approx(one) for one in PINNED["data"]["comparisons"]]
