"""One worker, and what it reserves of the cluster."""

import math
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import torch

from neural_coherence._cluster.shipping import unpack

Resources = Mapping[str, float]  # under Ray's names

CPUS_PER_GPU = 4  # enough to feed it, and a cluster that others use too may still have them free


def reservation(nodes: Sequence[Resources], device: object, items: int, size: int) -> dict[str, int]:
    """A GPU each, or else as many workers as there is work and memory for: processes scale best."""
    cpus_per_gpu = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
    if str(device) == "cuda" or (device is None and cpus_per_gpu):
        return {"CPU": min(CPUS_PER_GPU, min(cpus_per_gpu, default=1)), "GPU": 1}
    cpus, memory = max((int(node.get("CPU", 0)), node.get("memory", 0)) for node in nodes)
    work = math.ceil(items * cpus / max(sum(node.get("CPU", 0) for node in nodes), 1))
    room = memory // (2**30 + 4 * size)  # torch; the shipped bytes, the model, the next weights, activations
    return {"CPU": max(1, cpus // max(work, 1), math.ceil(cpus / max(room, 1))), "GPU": 0}


class Worker:
    def __init__(self, prepare: bytes, needs: Resources, folder: str, import_paths: Sequence[str]) -> None:
        self._prepare, self._device = prepare, "cuda" if needs["GPU"] else "cpu"
        self._unpack = lru_cache(1)(partial(unpack, device=self._device))
        torch.set_num_threads(max(int(needs["CPU"]), 1))
        # Where storage is shared, relative paths and late imports then mean what they do on the driver.
        with suppress(OSError):
            os.chdir(folder)
        sys.path += [path for path in import_paths if path not in sys.path]

    def ready(self) -> None:
        if self._prepare:
            self._state, self._prepare = unpack(self._prepare, self._device)(self._device), b""

    def run(self, job: bytes, item: object) -> bytes:
        """In bytes, since Ray's own arrays end with its session."""
        self.ready()  # what that raises is then this item's error
        return pickle.dumps(self._unpack(job)(self._state, item))
