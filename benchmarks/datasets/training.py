"""Meta-training, and accuracy on held-out classes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from .learners import ConvNet
from .tasks import WAYS, Classes, draw

TASKS, QUERIES = 4, 3  # tasks in a step, and queries a class in each
RATE = 1e-2
CALIBRATION_TASKS = 32
TESTED_AT_ONCE = 20


def meta_train(
    model: ConvNet,
    data: Classes | Sequence[tuple[Classes, float]],
    steps: int,
    *,
    seed: int,
    stop: int | None = None,
    every: int | None = None,
    callback: Callable[[int], None] = lambda step: None,
) -> ConvNet:
    """Train on one dataset, or a weighted mixture, with Adam and a cosine schedule of `steps` steps.

    `stop` ends the schedule early. At each `callback(step)`, and at the end, the model is in eval mode.
    """
    mixture = [(data, 1.0)] if isinstance(data, Classes) else data
    generator = np.random.default_rng(seed)
    typical = draw(mixture, CALIBRATION_TASKS, 1, generator).flatten(0, 2)
    optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    last = stop or steps
    for step in range(1, last + 1):
        logits = model.train().solve(draw(mixture, TASKS, QUERIES, generator))
        (-logits.log_softmax(-1).diagonal(dim1=-2, dim2=-1).mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % (every or last) == 0 or step == last:
            model.calibrate(typical)
            model.eval()
            callback(step)
    return model


@torch.no_grad()
def accuracy(model: ConvNet, classes: Classes, tasks: int = 200, queries: int = 5) -> float:
    """5-way 1-shot accuracy from 0 to 1. Every model meets the same tasks."""
    generator, right = np.random.default_rng(0), 0
    for start in range(0, tasks, TESTED_AT_ONCE):
        batch = draw([(classes, 1)], min(TESTED_AT_ONCE, tasks - start), queries, generator)
        right += int((model.eval().solve(batch).argmax(-1) == torch.arange(WAYS)).sum())
    return right / (tasks * queries * WAYS)
