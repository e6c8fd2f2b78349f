"""The whole benchmark on a small stand-in for the paper's setting, and its statistics."""

import io
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from PIL import Image

from benchmarks.checkpoints import plan, trials, workspace
from benchmarks.checkpoints.__main__ import publish
from benchmarks.checkpoints.examining import examine
from benchmarks.checkpoints.summary import Scenario, figures
from benchmarks.data import Catalog


def write_dataset(path, seed):
    generator = np.random.default_rng(seed)
    labels = generator.integers(3, size=200)
    cells = []
    for label in labels:
        pixels = generator.integers(150, size=(8, 8, 3)) + 100 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "png")
        cells.append({"bytes": buffer.getvalue()})
    pq.write_table(pa.table({"image": cells, "label": labels}), path)


def test_the_papers_setting_runs_on_a_stand_in_and_resumes(tmp_path, monkeypatch):
    (full,) = plan.paper()
    sizes = plan.Sizes(test=30, validation=30, pool=20, large_pool=50, probe=20, train=100)
    run = replace(full, network="convnext", steps=12, batch=16, checkpoints=4, size=32, sizes=sizes)
    run = replace(run, targets=(full.targets[0], full.targets[-1]))
    for seed, name in enumerate([run.source, *(target.dataset for target in run.targets)]):
        write_dataset(tmp_path / f"{name}.parquet", seed)
    monkeypatch.setattr(trials, "DRAWS", 5)
    monkeypatch.setattr(trials, "LARGE_COUNTS", (10, 50))

    scenarios = examine(run, Catalog(tmp_path), tmp_path / "cache")
    for one in scenarios:
        assert len(one.accuracies["auto"]) == 5
        assert all(one.regrets(rule).min() >= 0 for rule in trials.LABEL_FREE)
        assert one.gain("auto @1") == pytest.approx(0)
    assert scenarios[0].accuracies["oracle"][0] > 60

    monkeypatch.setattr(workspace, "load_file", None)
    assert examine(run, Catalog(tmp_path), tmp_path / "cache") == scenarios

    (tmp_path / "figures").mkdir()
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "checkpoints.md").write_text(
        "Before\n<!-- overall -->\nstale\n<!-- end -->\nAfter\n"
    )
    publish(scenarios, tmp_path)
    page = (tmp_path / "results" / "checkpoints.md").read_text()
    assert "stale" not in page
    assert "| source-val | +0.00" in page
    assert page.endswith("<!-- end -->\nAfter\n")


def test_no_source_dataset_is_in_both_splits():
    runs = plan.standard()
    development, test = (
        {run.source for run in runs if run.split == split} for split in ("development", "test")
    )
    assert not development & test
    assert len({run.name for run in runs}) == len(runs) >= 60


def test_the_interval_resamples_runs_and_not_scenarios():
    def scenario(run, gain):
        return Scenario(run, run.targets[1], False, {"source-val": [50], "oracle": [60], "rule": [50 + gain]})

    first, second = plan.standard()[:2]
    found = figures([scenario(first, 4)] * 50 + [scenario(second, -2)] * 50, "rule", lambda one: True)
    assert (found.gain, found.low, found.high) == (1, -2, 4)
    assert (found.regret, found.worst_regret) == pytest.approx((9, 12))


def test_a_missing_dataset_says_where_to_put_it(tmp_path):
    with pytest.raises(SystemExit, match=r"hub\.json"):
        Catalog(tmp_path).rows("mnist", range(5))


def test_hub_shards_are_read_as_one_shuffled_dataset(tmp_path, monkeypatch):
    for shard in range(2):
        table = pa.table({"sentence": [f"{shard} {row}" for row in range(20)], "label": [shard] * 20})
        pq.write_table(table, tmp_path / f"train-{shard}.parquet")
    (tmp_path / "hub.json").write_text(json.dumps({"reviews": str(tmp_path / "train-*")}))
    monkeypatch.setattr("benchmarks.data.HfFileSystem", LocalFileSystem)
    texts, labels = Catalog(tmp_path).rows("reviews", range(50))
    assert len(set(texts)) == 40
    assert [int(text[0]) for text in texts] == labels.tolist() != sorted(labels.tolist())
