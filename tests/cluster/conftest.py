import os
import socket
import tempfile
from collections.abc import Iterator

import pytest
import ray
import torch
from cluster.nodes import NODE
from ray.cluster_utils import Cluster

from neural_coherence._cluster.session import on_loopback_only


@pytest.fixture(scope="module")
def own_ray_folder() -> Iterator[None]:
    """Short, for the sockets in it, and it hides any cluster that the machine's user has started."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def cluster(own_ray_folder) -> Iterator[Cluster]:
    """Two nodes of one CPU each, which `ray=True` finds as it would find those of `ray start`."""
    with on_loopback_only(ray):
        nodes = Cluster(enable_token_auth=False)
        try:
            # A busy machine must not make Ray kill workers for memory that other programs hold.
            nodes.add_node(**NODE, _system_config={"memory_monitor_refresh_ms": 0})
            nodes.add_node(**NODE)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture
def dead_address() -> Iterator[str]:
    """A port that is ours, so that nothing else can answer on it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch) -> Iterator[None]:
    """Its own folder and cache, and one thread as on the workers, so that the numbers agree to the bit."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
