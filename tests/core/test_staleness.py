"""A checkpoint is named only if it is still what was measured, and a store never costs a result."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from core.small import FACTORY, assert_same_run, network, save_run

import neural_coherence as nc
from neural_coherence._results.notes import Kind

SCORES = [0.9, 0.8, 0.2, 0.1]
GIVEN = ("--model", "model.py:build", "--source", "source.npy", "--target", "target.npy")


@pytest.fixture
def files(folder, examples):
    Path("model.py").write_text(FACTORY)
    for name, values in examples.items():
        np.save(name, values)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: torch.save(network(9).state_dict(), path)])
def test_a_checkpoint_that_changes_during_or_after_the_sweep_is_not_named(harm, folder, examples):
    def rotate(done, total):
        if done == total:
            harm(folder / "epoch-0.pt")

    run = nc.measure(network(), folder, **examples, source_score=SCORES, progress=rotate, store="a.ncoh")
    for result in (run, nc.load("a.ncoh")):
        choice = nc.select_checkpoint(result)
        assert (choice.step, choice.source_val.step, choice.ranking[-1]) == (1, 1, 0)
        assert 0 not in choice.to_average
        assert any(note.kind == Kind.LEFT_OUT and "epoch-0.pt" in note for note in choice.warnings)


def test_a_folder_that_another_training_has_overwritten_is_refused(folder, examples):
    run = nc.measure(network(), folder, **examples)
    save_run(folder, range(4), lambda epoch: network(epoch + 10))
    with pytest.raises(nc.CoherenceError, match="overwritten"):
        nc.select_checkpoint(run)


def test_a_restored_copy_and_another_machine_keep_the_pick(folder, examples):
    run = nc.measure(network(), folder, **examples, source_score=SCORES)
    before = nc.select_checkpoint(run)
    folder.rename("backup")
    assert nc.select_checkpoint(run).ranking == before.ranking
    shutil.copytree("backup", folder, copy_function=shutil.copyfile)
    assert nc.select_checkpoint(run).to_dict() == before.to_dict()


def test_the_result_of_another_run_is_not_replaced(files, ncoh):
    ncoh("measure", "run", *GIVEN)
    first = nc.load("run.ncoh")
    Path("other").mkdir()
    save_run(Path("other/run"), range(4), lambda epoch: network(epoch + 10))
    assert "another run" in ncoh("measure", "other/run", *GIVEN, status=2)
    assert_same_run(nc.load("run.ncoh"), first)


@pytest.mark.parametrize("obstacle", ["a file", "a folder"])
def test_a_cache_that_cannot_be_written_costs_no_answer(obstacle, files, ncoh):
    expected = json.loads(ncoh("select", "run", *GIVEN, "--json"))
    (cached,) = Path("cache/neural-coherence").iterdir()
    shutil.rmtree("cache")
    Path("cache").touch() if obstacle == "a file" else cached.mkdir(parents=True)
    assert json.loads(ncoh("select", "run", *GIVEN, "--json")) == expected


def test_a_file_system_without_locks(folder, examples, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    run = nc.measure(network(), folder, **examples, store="a.ncoh")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "lockf", refuse)
    with closing(sqlite3.connect("a.ncoh")) as other:  # to SQLite, such a file system looks like this
        other.execute("BEGIN EXCLUSIVE")
        nc.measure(network(), folder, **examples, store="a.ncoh")
        assert_same_run(nc.load("a.ncoh"), run)
