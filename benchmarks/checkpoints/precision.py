"""What measuring in bfloat16 does to the picks.

    python -m benchmarks.checkpoints.precision DATA CACHE [--split test]

Measures the runs that the cache already holds once more, and lets each rule pick from the same draws.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import neural_coherence as nc

from . import replay
from .trials import SHOWN, unlabelled
from .workspace import Workspace

RULES, DRAWS = ("auto", "retention", "paper", "abe"), 100


class Emulation(TorchDispatchMode):
    """What bfloat16 hardware computes: sums in float32, rounded once. torch's stand-in is far slower."""

    PRODUCTS = ("convolution", "mm", "addmm", "bmm", "baddbmm")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ in self.PRODUCTS and args[0].dtype == torch.bfloat16:
            return operation(
                *tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {}
            ).bfloat16()
        return operation(*args, **kwargs or {})


def changes(workspace: Workspace) -> np.ndarray:
    """[rule, (points of target accuracy gained, per cent of picks that are the same)]"""
    with nullcontext() if torch.cpu.get_capabilities().get("avx512_bf16") else Emulation():
        rounded = workspace.pools("bfloat16")
    generator, rows = np.random.default_rng(0), []
    for target in workspace.run.targets:
        both, truth = (
            (workspace.trajectories[target.name], rounded[target.name]),
            workspace.truth[target.name],
        )
        for _ in range(DRAWS):
            chosen = generator.choice(both[0].target_domain.groups, SHOWN, replace=False)
            runs = [unlabelled(pool.subset(chosen)) for pool in both]
            picks = (
                [nc.select_checkpoint(run, rule, head=target.head).index for run in runs] for rule in RULES
            )
            rows.append([(truth[ours] - truth[exact], 100 * (ours == exact)) for exact, ours in picks])
    return np.mean(rows, 0)


def table(workspaces: Sequence[Workspace]) -> str:
    by_run = np.array([changes(one) for one in workspaces])
    is_fine_tune = np.array([one.run.family == "fine-tune" for one in workspaces])
    lines = ["| runs | rule | same pick | accuracy gained, points | 95% interval |", "|---|---|--:|--:|--:|"]
    for name, runs in (("fine-tunes", by_run[is_fine_tune]), ("others", by_run[~is_fine_tune])):
        for rule, (gained, same) in zip(RULES, runs.transpose(1, 2, 0), strict=True):
            low, high = replay.interval(gained)
            figures = f"{same.mean():.1f}% | {gained.mean():+.3f} | {low:+.3f} to {high:+.3f}"
            lines.append(f"| {len(runs)} {name} | {rule} | {figures} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(replay.measured_runs(replay.parser(__doc__).parse_args())))
