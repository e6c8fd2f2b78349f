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

import neural_coherence as nc
from benchmarks.checkpoints import paper, plan, stopping, trials, workspace
from benchmarks.checkpoints.__main__ import publish
from benchmarks.checkpoints.diagnosed import diagnosed_draws
from benchmarks.checkpoints.examining import examine
from benchmarks.checkpoints.splits import Splits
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


@pytest.fixture(scope="module")
def small_long_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_dataset(folder / "colours.parquet", 0)
    targets = (plan.Target("no-shift", "colours"), plan.Target("corruption", "colours", "tint"))
    sizes = plan.Sizes(test=30, validation=64, pool=20, train=80)
    run = replace(plan.long()[0], source="colours", steps=12, checkpoints=6, targets=targets, sizes=sizes)
    return workspace.Workspace(run, Catalog(folder), folder / "cache")


def test_a_replayed_draw_is_what_a_user_would_measure(small_long_run):
    space = small_long_run
    drawn, shifts = diagnosed_draws(space, 1, [space.trajectories.source_best]), []
    for target in space.run.targets:
        (rows,), (replayed,) = trials.drawn_rows(space, target, trials.SHOWN, 1), drawn[target.name]
        examples = {"source": space.family.source(), "target": space.family.pool(target).inputs[rows]}
        run = nc.measure(
            space.family.model,
            space.checkpoints,
            **examples,
            source_score=space.truth["accuracy"],
            precision="float32",
        )
        assert replayed.diagnosis.evidence == pytest.approx(run.diagnosis.evidence, abs=1e-3)
        assert nc.select_checkpoint(replayed).scores == pytest.approx(
            nc.select_checkpoint(run).scores, abs=1e-4
        )
        shifts.append(replayed.diagnosis.shifted)
    assert shifts == [False, True]


def test_the_trial_reports_each_rule_against_source_validation(small_long_run, monkeypatch):
    monkeypatch.setattr(paper, "DRAWS", 2)
    found = paper.all_tables([small_long_run], [small_long_run], [])
    truth = small_long_run.truth
    shifted = truth["corruption.tint"]
    gain = max(shifted) - shifted[np.argmax(truth["accuracy"])]
    assert f"| oracle | {gain:+.2f} " in found["long"]
    assert all(f"| {rule} | " in found["scenarios"] for rule in paper.RULES)


def test_a_patience_that_never_runs_out_saves_and_loses_nothing(small_long_run):
    assert stopping.trade(small_long_run, 3, "auto", patience=3) == pytest.approx([0, 0])
    assert stopping.stop([0, 1, 1, 0, 1, 5], patience=3) == 4


def test_a_single_lucky_checkpoint_is_no_peak():
    accuracies = np.interp(np.arange(1, 101), [1, 30, 59, 100], [21, 50, 21, 21])
    accuracies[80] = 60
    peak, fall = paper.peak_and_fall(accuracies)
    assert (peak, fall) == pytest.approx((30, 26.5), abs=0.5)


def test_a_flaw_stays_in_the_source(small_long_run):
    clean = small_long_run.family.splits
    noisy, marked = (
        Splits(clean.catalog, replace(clean.run, flaw=one)) for one in ("noisy labels", "watermark")
    )
    unshifted, shifted = clean.run.targets
    assert 0.1 < (noisy.train().labels != clean.train().labels).float().mean() <= 0.3
    assert noisy.validation.labels.equal(clean.validation.labels)
    assert marked.test(shifted).inputs.equal(clean.test(shifted).inputs)
    assert not marked.test(unshifted).inputs.equal(clean.test(unshifted).inputs)


@pytest.mark.parametrize(("runs", "count"), [(plan.standard(), 70), (plan.long(), 13), (plan.few_shot(), 24)])
def test_no_source_dataset_is_in_both_splits(runs, count):
    development, test = (
        {run.source for run in runs if run.split == split} for split in ("development", "test")
    )
    assert not development & test
    assert len({run.name for run in runs}) == len(runs) == count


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
