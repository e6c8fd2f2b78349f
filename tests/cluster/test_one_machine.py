"""Where no cluster is running."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from choosing_data import worlds
from core.small import network, rows, save_run

import neural_coherence as nc
from neural_coherence._cluster.session import connected

pytestmark = pytest.mark.usefixtures("own_ray_folder")

SCRIPT = """
import json, ray, psutil, torch  # Ray brings psutil
import neural_coherence as nc

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()

def look_around(done, total):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    for process in processes:
        try:
            commands.update(process.cmdline())
            for one in process.net_connections():
                hosts.update(end.ip for end in (one.laddr, one.raddr) if end)
        except psutil.NoSuchProcess:
            pass

hosts, commands = set(), set()
for step in range(2):
    torch.save(Net(4, 3).state_dict(), f"step-{step}.pt")
examples = {"source": torch.randn(8, 4), "target": torch.randn(5, 4)}
found = nc.measure(Net(4, 3), ".", ray=True, progress=look_around, **examples)
torch.testing.assert_close(found.target, nc.measure(Net(4, 3), ".", **examples).target)
assert not ray.is_initialized()
print(json.dumps([sorted(hosts), sorted(commands)]))
"""


def measure(**options):
    return nc.measure(network(), save_run(Path("run"), range(2)), source=rows(8), target=rows(5), **options)


def test_a_script_starts_its_own_cluster_on_loopback():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    hosts, commands = json.loads(done.stdout)
    assert {host.removeprefix("::ffff:") for host in hosts} - {"::1"} == {"127.0.0.1"}
    programs = {Path(word).name for word in commands}
    assert "raylet" in programs
    assert "dashboard.py" not in programs  # it asks the clouds' metadata services


def test_uv_run_does_not_make_ray_upload_the_working_folder(monkeypatch):
    environments = []

    def init(*_, **__):  # only the step of `ray.init` that would add the folder
        environments.append(ray._private.worker._maybe_modify_runtime_env(None, False))

    uv_run = ["uv", "run", "train.py"]
    monkeypatch.setattr("ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline", lambda: uv_run)
    monkeypatch.setattr(ray, "init", init)
    with connected(True):
        assert environments == [None]


def test_a_cluster_that_is_down_is_an_error(dead_address, monkeypatch):
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)  # keeps 127.0.0.1 as it is
    with pytest.raises(nc.CoherenceError, match=f"Cannot join the Ray cluster at {dead_address}"):
        measure(ray=dead_address)
    with pytest.raises(nc.CoherenceError, match="on one of its nodes"):
        measure(ray=f"ray://{dead_address}")
    monkeypatch.setenv("RAY_ADDRESS", dead_address)
    with pytest.raises(nc.CoherenceError, match=f"Cannot join the Ray cluster at {dead_address}"):
        measure(ray=True)
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray": 4}, "ray must be True or an address"),
        ({"ray": "nonsense"}, "Write its HOST:PORT"),
        ({"ray": True, "device": "cuda:1"}, "device is cpu or cuda"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nc.CoherenceError, match=message):
        measure(**options)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(nc.CoherenceError, match="the ray extra"):
        measure(ray=True)


def test_stored_trainings_need_no_cluster():
    options = {"target": worlds.near("low"), "store": "trials", "log": None}
    expected = nc.select_dataset(worlds.train, worlds.CANDIDATES, **options)
    found = nc.select_dataset(worlds.train, worlds.CANDIDATES, ray="nonsense", **options)
    assert found.to_dict() == expected.to_dict()


def test_trained_models_take_no_cluster():
    models = {name: worlds.network() for name in worlds.CANDIDATES}
    with pytest.raises(nc.CoherenceError, match="trained already"):
        nc.select_dataset(models, worlds.CANDIDATES, target=worlds.near("low"), ray=True)
