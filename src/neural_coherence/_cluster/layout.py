"""How a cluster is divided among workers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Node = Mapping[str, float]  # its resources, under Ray's names

CPUS_A_GPU = 4  # enough to feed it, and a cluster that others use too may still have them free
BASE_BYTES = 1 << 30  # a process with torch
COPIES = 4  # of what is shipped: its bytes, the model, the next weights, and room to compute


@dataclass(frozen=True)
class Share:
    """What one worker reserves."""

    cpus: int
    gpus: int

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def places(self, nodes: Sequence[Node]) -> int:
        """How many such workers fit. At least 1, since a request is what makes an autoscaler add a node."""
        needs = {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}
        fitting = (min(node.get(name, 0) // amount for name, amount in needs.items()) for node in nodes)
        return max(1, int(sum(fitting)))

    def __str__(self) -> str:
        return f"{self.cpus} CPU{'s' * (self.cpus != 1)}{' and a GPU' * self.gpus}"


def share_of(nodes: Sequence[Node], device: str | None, items: int, shipped_bytes: int) -> Share:
    """A GPU each, or else as many workers as there is work and memory for: processes scale best."""
    cpus_a_gpu = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
    if device == "cuda" or (device is None and cpus_a_gpu):
        return Share(min(CPUS_A_GPU, min(cpus_a_gpu, default=1)), gpus=1)
    if not (usable := [node for node in nodes if node.get("CPU", 0) >= 1]):
        return Share(1, gpus=0)
    largest = max(usable, key=lambda node: node["CPU"])
    its_items = math.ceil(items * largest["CPU"] / sum(node["CPU"] for node in usable))
    has_room_for = largest.get("memory", 0) // (BASE_BYTES + COPIES * shipped_bytes)
    cpus = max(largest["CPU"] // its_items, math.ceil(largest["CPU"] / max(has_room_for, 1)))
    return Share(int(min(cpus, largest["CPU"])), gpus=0)
