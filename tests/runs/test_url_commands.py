"""The commands, with everything that they read and write in a bucket."""

import io
import json
from pathlib import Path

import numpy as np
import pydantic  # noqa: F401 (once it is imported, the parser checks the options with it)
import pytest
import torch
from PIL import Image
from runs.small_runs import assert_same

import neural_coherence as nc
from neural_coherence._checkpoints import SavedRun
from neural_coherence._cli import main

MODEL = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
"""


@pytest.fixture
def project(bucket, tmp_path, monkeypatch):
    """The local folder, which is also in the bucket under `project`."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("model.py").write_text(MODEL)
    exec(MODEL, names := {})
    (folder / "run").mkdir()
    for epoch in range(3):
        torch.manual_seed(epoch)
        torch.save(names["build"]().state_dict(), folder / "run" / f"epoch_{epoch}.pt")
    (folder / "scores.csv").write_text("epoch,val_loss\n0,3\n1,1\n2,2\n")
    pixels = np.random.default_rng(0).integers(256, size=(9, 4, 4, 3), dtype=np.uint8)
    for index, name in enumerate(["val/a", "val/b", "photos"] * 3):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).save(folder / name / f"{index}.png")
    (folder / "val" / "notes.md").write_text("no example")
    bucket.put(folder, "project")
    return folder


def run_at(root, command, *options):
    inputs = ["--source", f"{root}/val", "--target", f"{root}/photos/*.png", "--scores", f"{root}/scores.csv"]
    model = ["--model", "model.py:build", "--image-size", "4", "--no-check-setup"]
    return main([command, f"{root}/run", *inputs, *model, *options])


def test_select_and_ship_give_what_they_give_on_disk_and_keep_no_credentials(bucket, project, capsys):
    url, said = f"{bucket.url}/project", {}
    for root in (project, url.replace("://", "://SOMEONE:se/cret@")):
        outputs = ["--store", f"{root}/r.ncoh", "--report", f"{root}/r.html", "--average", f"{root}/mean.pt"]
        assert run_at(root, "select", *outputs, "--top", "1", "--json") == 0
        assert run_at(root, "ship", "--out", f"{root}/shipped.pt", "--json") == 0
        said[root == project] = capsys.readouterr().out
    for here, there in zip(*(said[local].splitlines() for local in (True, False)), strict=True):
        assert json.loads(there) == json.loads(here.replace(str(project), url))
    written = {
        name: bucket.files.cat(f"{url}/{name}") for name in ("r.ncoh", "r.html", "mean.pt", "shipped.pt")
    }
    assert "SOMEONE" in bucket.keys
    assert not any(b"SOMEONE" in content or b"se/cret" in content for content in written.values())
    for name in ("mean.pt", "shipped.pt"):
        assert_same(torch.load(io.BytesIO(written[name])), torch.load(project / name))
    np.testing.assert_array_equal(nc.load(f"{url}/r.ncoh").target, nc.load(project / "r.ncoh").target)
    assert main(["select", f"{url}/r.ncoh"]) == 0
    assert run_at(url, "ship", "--out", f"{url}/shipped.pt") == 2
    assert len(bucket.files.ls(url)) == len(list(project.iterdir()))


def test_a_sweep_that_failed_resumes_from_the_bucket(bucket, project, monkeypatch, capsys):
    url, read, fetched = f"{bucket.url}/project", SavedRun.fetch, []

    def fetch(run, checkpoint, *rest):
        fetched.append(checkpoint.step)
        bucket.failures["HEAD", "epoch_2.pt"] = 1000 * (len(fetched) < 4)
        return read(run, checkpoint, *rest)

    monkeypatch.setattr(SavedRun, "fetch", fetch)
    assert run_at(url, "measure", "--out", f"{url}/r.ncoh") == 2
    assert f"Cannot read {url}/run/epoch_2.pt" in capsys.readouterr().err
    bucket.failures.clear()
    assert run_at(url, "measure", "--out", f"{url}/r.ncoh", "--no-diagnose") == 0
    assert fetched == [0, 1, 2, 1, 2]  # the newest stored one shows that the model is the same
    assert len(nc.load(f"{url}/r.ncoh")) == 3


def test_a_place_that_cannot_be_written_is_refused_before_any_work(bucket, project, capsys):
    assert run_at(f"{bucket.url}/project", "ship", "--out", f"{bucket.url}-mistyped/out.pt") == 2
    assert "Cannot write" in capsys.readouterr().err
    assert bucket.sent["epoch_0.pt"] == 0
