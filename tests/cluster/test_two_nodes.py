"""A real cluster gives the local results. Workers are slow to start, so each test asks a lot."""

import json
import os
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from choosing_data import worlds
from cluster.nodes import NODE, die_once, meet, node_of_worker, nodes_at, wait_until
from core.small import assert_same_run, counting, network, rows, save_run
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc
from neural_coherence._cli import main
from neural_coherence._cluster import pool
from neural_coherence._cluster.pool import Pool
from neural_coherence._cluster.session import connected

pytestmark = pytest.mark.usefixtures("cluster")

EXAMPLES = {"source": rows(12), "target": rows(5, seed=1) + 1}


def calling(first):
    """A `forward` that does something else before it calls the model."""
    return lambda model, batch: (first(), model(batch))[1]


def stored_keys(store: str) -> list[list[str]]:
    """Each reading's set-up and weights, without the model's random name between them."""
    with closing(sqlite3.connect(store)) as database:
        return sorted(key.split("/")[::2] for (key,) in database.execute("SELECT key FROM readings"))


def save_images(folder: str, level: int, count: int) -> None:
    Path(folder).mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(level).integers(0, 80, (count, 4, 4, 3))):
        Image.fromarray((pixels + level).astype(np.uint8)).save(f"{folder}/{index}.png")


def test_a_sweep_with_a_killed_worker_equals_the_local_one(tmp_path, capfd):
    paths = sorted(save_run(Path("run"), range(9)).iterdir())  # relative
    paths[2].write_bytes(paths[2].read_bytes()[:300])
    paths[4].write_bytes(paths[3].read_bytes())
    torch.save({key: value * np.nan for key, value in network().state_dict().items()}, paths[6])
    source = DataLoader(TensorDataset(rows(80), torch.arange(80) % 3))
    source.lock = threading.Lock()  # only its examples can travel
    forward = calling(lambda: (meet(tmp_path / "met"), die_once(tmp_path / "died")))
    model, progress = network(99), []
    options = {"source": source, "target": EXAMPLES["target"], "forward": forward}

    found = nc.measure(model, paths, ray=True, progress=lambda *now: progress.append(now), **options)

    assert (tmp_path / "died").exists() and len(nodes_at(tmp_path / "met")) == 2
    expected = nc.measure(network(), paths, **options)
    assert_same_run(found, expected)
    assert found.header == expected.header and len(found.header.left_out) == 3
    assert np.isfinite(found.source_score).all()
    assert progress == [(done, 9) for done in range(10)]
    assert model.training
    torch.testing.assert_close(model.state_dict(), network(99).state_dict(), rtol=0, atol=0)
    assert not ray.is_initialized() and not capfd.readouterr().out


def test_a_store_goes_back_and_forth_in_the_users_own_session(cluster, dead_address, tmp_path):
    def interrupt_at(count):
        return lambda done, total: done == count and signal.raise_signal(signal.SIGINT)

    def sweep(store="run.ncoh", **options):
        forward = calling(lambda: node_of_worker() and open(tmp_path / "calls", "a").write("."))  # noqa: PTH123, SIM115
        options |= {"store": store, "forward": forward, "precision": "bfloat16"}
        return nc.measure(network(), "run", **EXAMPLES, **options)

    save_run(Path("run"), range(6))
    with pytest.raises(KeyboardInterrupt):
        sweep(progress=interrupt_at(2))
    ray.init(cluster.address)
    try:
        with pytest.raises(nc.CoherenceError, match="another cluster"):
            sweep(ray=dead_address)
        with pytest.raises(KeyboardInterrupt):
            sweep(ray=cluster.address, progress=interrupt_at(4))
        wait_until(lambda: ray.available_resources().get("CPU") == 2)  # its workers are gone, but not it
    finally:
        ray.shutdown()
    # Source and target, of the witness and of two to all four of the unstored.
    assert 3 * 2 <= len((tmp_path / "calls").read_text()) <= 5 * 2
    with counting() as measured:
        found = sweep()
    assert len(measured) == 1 + 2 and found.header.precision == "bfloat16"
    assert_same_run(found, sweep("local.ncoh"))
    assert stored_keys("run.ncoh") == stored_keys("local.ncoh")


def test_a_checkpoint_that_only_the_driver_sees_is_an_error():
    run = save_run(Path("run"), range(2))
    with (run / "epoch-1.pt").open("rb") as file:
        private = f"/dev/fd/{os.dup2(file.fileno(), 999)}"  # a path that exists in this process alone
    try:
        with pytest.raises(nc.CoherenceError, match=f"worker cannot read {private}.*every node"):
            nc.measure(network(), [run / "epoch-0.pt", private], ray=True, **EXAMPLES)
    finally:
        os.close(999)


def test_the_command_ships_a_script_with_its_neighbour(capfd):
    Path("code").mkdir()
    Path("code/blocks_of_the_net.py").write_text(
        "from torch import nn\n"
        "class Block(nn.Linear):\n"
        "    def forward(self, x): return super().forward(x.flatten(1)).tanh()\n"
    )
    Path("code/net.py").write_text(
        "import blocks_of_the_net as blocks, torch\n"
        "def build(): return torch.nn.Sequential(blocks.Block(48, 8), blocks.Block(8, 3))\n"
        "def forward(model, batch):\n"
        "    print('noise')\n"
        "    return model(batch)\n"
    )
    save_run(
        Path("run"), range(4), lambda _: torch.nn.Sequential(torch.nn.Linear(48, 8), torch.nn.Linear(8, 3))
    )
    save_images("source", 0, 8)
    save_images("target", 100, 5)
    command = "select run --model code/net.py:build --source source --target target --image-size 4 --json"

    answers = []
    for options in ("--store here.ncoh", "--store there.ncoh --ray"):
        assert main(f"{command} {options}".split()) == 0
        answers.append(json.loads(capfd.readouterr().out))

    assert answers[0] == answers[1]
    assert_same_run(nc.load("there.ncoh"), nc.load("here.ncoh"))


def test_a_tournament_with_a_killed_worker_equals_the_local_one(tmp_path):
    def train(mixture):
        meet(tmp_path / f"met-{len(mixture)}")  # so both the unmixed ones and a line are side by side
        die_once(tmp_path / "died")
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        if mixture == {"high": 0.5, "low": 0.5}:
            raise RuntimeError("diverged")
        return worlds.train(mixture)

    def select(**options):
        log, target = [], worlds.near("mid")
        pick = nc.select_dataset(
            train, worlds.CANDIDATES, target=target, method="paper", log=log.append, **options
        )
        return pick.to_dict(), log

    found = select(ray=True, store="trials")

    assert (tmp_path / "died").exists() and len((tmp_path / "calls").read_text()) == 9
    assert len(nodes_at(tmp_path / "met-1")) == len(nodes_at(tmp_path / "met-2")) == 2
    assert not ray.is_initialized()
    assert select(store="trials")[0] == found[0]
    assert len((tmp_path / "calls").read_text()) == 9 + 1  # the failed one alone is tried again
    assert found == select() and list(found[0]["left_out"]) == ["high:0.5+low:0.5"]


def test_select_data_needs_no_examples_on_the_workers(capfd):
    Path("trial.py").write_text(
        "import functools, shutil, ray, torch\n"
        "@functools.cache\n"
        "def build(): return torch.nn.Flatten\n"
        "def train(mixture):\n"
        "    print('noise')\n"
        "    if ray.is_initialized(): shutil.rmtree('data', ignore_errors=True)\n"
        "    return torch.nn.Sequential(build()(), torch.nn.Linear(48, 8), torch.nn.Tanh())\n"
    )
    for name, level, count in (("dark", 0, 9), ("light", 170, 9), ("target", 150, 5)):
        save_images(f"data/{name}", level, count)
    command = "select-data a=data/dark b=data/light --target data/target --train trial.py:train --json"

    answers = []
    for options in ("--store here", "--store there --ray"):
        assert main(f"{command} --image-size 4 --max-source 6 {options}".split()) == 0
        answers.append(json.loads(capfd.readouterr().out))

    assert not Path("data").exists()
    assert answers[0] == answers[1] and answers[0]["name"] == "b"


def test_errors_come_back_as_themselves_and_a_deadly_item_ends_the_map(monkeypatch, capfd):
    def job(device, item):
        if item == "deadly":
            os.kill(os.getpid(), signal.SIGKILL)
        if item == "bad":
            raise nc.StoreError("as it was raised")
        return item, device, torch.get_num_threads()

    monkeypatch.setattr(pool, "ATTEMPTS", 2)
    with connected(True), closing(Pool(str, expected=2)) as workers:
        results = workers.map(job, ["good", "bad"])
        assert next(results) == ("good", "cpu", 1)
        with pytest.raises(nc.StoreError) as raised:
            next(results)
        assert (raised.type, str(raised.value)) == (nc.StoreError, "as it was raised")
        with pytest.raises(nc.CoherenceError, match="2 Ray workers died on deadly"):
            list(workers.map(job, ["deadly"]))
    assert not capfd.readouterr().out


def test_a_worker_that_cannot_start_ends_the_map(monkeypatch):
    def refuse(device):
        raise nc.StoreError("as it was raised")

    monkeypatch.setattr(pool, "ATTEMPTS", 1)
    with connected(True):
        for prepare, kind in ((refuse, nc.StoreError), (lambda device: os._exit(1), nc.CoherenceError)):
            with closing(Pool(prepare)) as workers, pytest.raises(nc.CoherenceError) as raised:
                list(workers.map(lambda state, item: item, "a"))
            assert raised.type is kind


def test_a_cluster_without_room_says_so_and_works_once_it_has_grown(cluster, monkeypatch):
    said, added = [], []

    def say(line, file):
        said.append(line)
        # A resource in name only: the job below never touches a device.
        added[:] = added or [cluster.add_node(**NODE | {"num_gpus": 1})]

    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(pool, "print", say, raising=False)
    with connected(True), closing(Pool(str, "cuda")) as workers:
        try:
            found = list(workers.map(lambda device, item: (device, node_of_worker()), "a"))
        finally:
            for node in added:
                cluster.remove_node(node)
            wait_until(lambda: "GPU" not in ray.cluster_resources())  # or the next test would wait for it
    assert found == [("cuda", added[0].node_id)]
    assert "'GPU': 1" in said[0]


def test_a_sweep_that_loses_a_node_equals_the_local_one(cluster, tmp_path):
    (doomed,) = cluster.worker_nodes
    doomed_id = doomed.node_id

    def hang_on_the_doomed_node():
        meet(tmp_path / "met")
        wait_until(lambda: node_of_worker() != doomed_id)

    def pull_the_plug():
        wait_until(lambda: len(nodes_at(tmp_path / "met")) == 2)
        cluster.remove_node(doomed, allow_graceful=False)

    save_run(Path("run"), range(6))
    (plug := threading.Thread(target=pull_the_plug, daemon=True)).start()
    found = nc.measure(network(), "run", forward=calling(hang_on_the_doomed_node), ray=True, **EXAMPLES)
    plug.join()
    cluster.add_node(**NODE)

    assert doomed_id in nodes_at(tmp_path / "met")
    assert_same_run(found, nc.measure(network(), "run", **EXAMPLES))
