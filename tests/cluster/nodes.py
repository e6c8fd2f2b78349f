"""Ways to see, from inside a model or a training, where the work is done."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import ray

NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20, "include_dashboard": False}


def node_of_worker() -> str | None:
    """None on the driver."""
    context = ray.is_initialized() and ray.get_runtime_context()
    return context.get_node_id() if context and context.worker.mode == ray.WORKER_MODE else None


def wait_until(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120  # only so that a failure ends
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def meet(folder: Path) -> None:
    """A worker goes on only once both nodes are at work, however late the second one starts."""
    if node := node_of_worker():
        folder.mkdir(exist_ok=True)
        (folder / node).touch()
        wait_until(lambda: len(nodes_at(folder)) == 2)


def nodes_at(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("*")}


def die_once(marker: Path) -> None:
    if node_of_worker():
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)
