"""A stored result gives back what was put in, or says why it cannot."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from core.small import assert_same_run, counting, network, rows, save_run

import neural_coherence as nc
from neural_coherence._results import store as store_module
from neural_coherence._results.notes import Kind

FILE = Path("result.ncoh")

# Kills itself inside the transaction of the third checkpoint, with part of it already in the file.
KILLED_SWEEP = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
import neural_coherence as nc
from core.small import network, rows
from neural_coherence._results.store import Store

def keep(self, entry, original=Store._keep):
    key = original(self, entry)
    if entry.step == 2:
        self._database.execute("PRAGMA cache_size = 1")
        self._database.execute("INSERT INTO readings VALUES ('filler', zeroblob(5000000), '')")
        os.kill(os.getpid(), signal.SIGKILL)
    return key

Store._keep = keep
nc.measure(network(), "run", source=rows(12), target=rows(5, seed=1) + 1, store="result.ncoh")
"""


@pytest.fixture
def stored(folder, examples) -> nc.Trajectories:
    return nc.measure(network(), folder, **examples, source_score=[1, 3, None, 2], store=FILE)


def test_round_trip(folder):
    targets = {"a/b": (rows(5), torch.tensor([0, 1, 2, 0, 1])), "nuit étoilée": rows(30, seed=1)}
    run = nc.measure(
        network(),
        folder,
        source=rows(8),
        targets=targets,
        source_score=[3, 1, None, 2],
        higher_is_better=False,
    )
    run.save("deep/down/saved.ncoh")
    loaded = nc.load("deep/down/saved.ncoh")
    assert (loaded.targets, loaded.higher_is_better) == (run.targets, False)
    for name in targets:
        assert_same_run(loaded[name], run[name])
        assert_same_run(loaded[name].subset([1, 3]), run[name].subset([1, 3]))
        np.testing.assert_equal(vars(loaded[name].target_domain), vars(run[name].target_domain))
    assert [path.name for path in Path("deep/down").iterdir()] == ["saved.ncoh"]


def test_moments_from_elsewhere_replace_only_their_own_result(stored):
    moments = np.random.default_rng(0).random((4, 2, 3)).T  # not contiguous
    run = nc.Trajectories.from_moments(steps=[5, 10, 40], source=moments, target=moments[::-1])
    with pytest.raises(nc.StoreError, match="another run"):
        run.save(FILE)
    assert_same_run(nc.load(FILE), stored)
    for version in (run.until(1), run):
        version.save("own.ncoh")
    assert_same_run(nc.load("own.ncoh"), run)


def test_a_killed_sweep_resumes_in_another_process(folder, examples):
    killed = subprocess.run([sys.executable, "-c", KILLED_SWEEP, Path(__file__).parents[1]], check=False)
    assert killed.returncode == -signal.SIGKILL and Path(f"{FILE}-journal").exists()
    unfinished = nc.load(FILE)
    assert (len(unfinished), unfinished.header.expected) == (2, 4)
    assert Kind.UNFINISHED in [note.kind for note in nc.select_checkpoint(unfinished).warnings]
    with counting() as measured:
        nc.measure(network(), folder, **examples, store=FILE)
    assert len(measured) == 3
    assert_same_run(nc.load(FILE), nc.measure(network(), folder, **examples))
    assert Kind.UNFINISHED not in [note.kind for note in nc.select_checkpoint(nc.load(FILE)).warnings]


def test_paths_are_usable_from_anywhere(folder, examples, tmp_path, monkeypatch):
    nc.measure(network(), "run", **examples, store=FILE)
    (tmp_path / "elsewhere").mkdir()
    shutil.move(FILE, "elsewhere/a #1?%20.ncoh")
    monkeypatch.chdir("elsewhere")
    assert Path(nc.select_checkpoint(nc.load("a #1?%20.ncoh"), "last").path).samefile(folder / "epoch-3.pt")


@pytest.mark.parametrize("share", [0.001, 0.3, 0.5, 0.99])
def test_a_truncated_file_is_refused(share, stored):
    content = FILE.read_bytes()
    FILE.write_bytes(content[: int(share * len(content))])
    with pytest.raises(nc.StoreError, match=r"damaged.*Measure again"):
        nc.load(FILE)


def test_a_flipped_bit_is_noticed_or_harmless(stored):
    content = np.frombuffer(FILE.read_bytes(), np.uint8)
    page_headers = [page + offset for page in range(0, len(content), 16384) for offset in range(12)]
    in_use = np.random.default_rng(0).choice(np.flatnonzero(content), 300)
    refused = 0
    for position in (*range(16, 120), *page_headers, *in_use):
        damaged = content.copy()
        damaged[position] ^= 1 << position % 8
        FILE.write_bytes(damaged)
        try:
            assert_same_run(nc.load(FILE), stored)
        except store_module.UnusableFileError:
            refused += 1
    assert refused > 250


def test_saving_again_mends_damaged_numbers(stored):
    stored.save("saved.ncoh")
    with closing(sqlite3.connect("saved.ncoh")) as database, database:
        database.execute("UPDATE readings SET arrays = zeroblob(9)")
    stored.save("saved.ncoh")
    assert_same_run(nc.load("saved.ncoh"), stored)


def test_a_newer_format_is_neither_read_nor_written(stored, folder, examples):
    with closing(sqlite3.connect(FILE)) as database:
        database.execute(f"PRAGMA user_version = {store_module.VERSION + 1}")
    content = FILE.read_bytes()
    for use in (nc.load, stored.save, lambda file: nc.measure(network(), folder, **examples, store=file)):
        with pytest.raises(nc.StoreError, match=r"newer than this release.*Upgrade"):
            use(FILE)
    assert FILE.read_bytes() == content


@pytest.mark.parametrize("name", ["run/epoch-0.pt", "one-byte", "other.db"])
def test_another_file_is_never_overwritten(name, stored, folder, examples):
    Path("one-byte").write_text("x")
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    content = Path(name).read_bytes()
    for use in (nc.load, stored.save, lambda file: nc.measure(network(), folder, **examples, store=file)):
        with pytest.raises(nc.StoreError, match="no stored result"):
            use(name)
    assert Path(name).read_bytes() == content


def test_a_sweep_that_cannot_start_leaves_no_file(folder, examples):
    with pytest.raises(nc.CoherenceError, match="do not fit"):
        nc.measure(torch.nn.Linear(4, 2), folder, **examples, store=FILE)
    assert not FILE.exists()


def test_a_full_disk_loses_nothing(folder, examples):
    resource = pytest.importorskip("resource")
    examples["target"] = rows(400)
    before = nc.measure(network(), folder, **examples, store=FILE)
    save_run(folder, range(4, 9))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE.stat().st_size + 70_000, limits[1]))
    try:
        with pytest.raises(nc.StoreError, match=r"Cannot write.*Free some space.*is kept"):
            nc.measure(network(), folder, **examples, store=FILE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = nc.load(FILE)
    np.testing.assert_equal(kept.target[:4], before.target)
    with counting() as measured:
        assert len(nc.measure(network(), folder, **examples, store=FILE)) == 9
    assert len(measured) == 10 - len(kept)


def test_readers_and_two_writers_at_once(stored, folder, examples):
    with store_module.opened(FILE) as (header, stream, _):
        entries = list(stream)

    def write(entries):
        with closing(store_module.Store(FILE)) as store:
            for _ in range(10):
                store._written = 0
                for count in range(1, 5):
                    store.write(header, entries[:count])

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, entries), pool.submit(write, entries[::-1])]
        seen = [nc.load(FILE) for _ in range(100)]
    assert [writer.result() for writer in writers] == [None, None]
    for run in seen:
        assert list(run.steps) in ([0, 1, 2, 3][: len(run)], [3, 2, 1, 0][: len(run)])
        np.testing.assert_equal(run.target, stored.target[run.steps])


def test_each_checkpoint_can_be_read_as_soon_as_it_is_measured(folder, examples):
    seen = []

    def progress(done, total):
        seen.append((len(nc.load(FILE)) if done else 0, done, total))

    nc.measure(network(), folder, **examples, store=FILE, progress=progress)
    assert seen == [(done, done, 4) for done in range(5)]
