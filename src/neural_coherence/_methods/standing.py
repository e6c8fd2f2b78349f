"""Any source score, on the scale of a log accuracy. Units cancel, so per cent and fractions agree."""

import numpy as np

from neural_coherence._trajectories import Trajectories

LOSS = 0.4  # 10% less loss counts like 4% more accuracy
TIME = 0.15  # with no score, twice the training counts like 11% more accuracy


def standing(run: Trajectories) -> np.ndarray:
    """[T]: 0 at the best checkpoint on the source, and negative elsewhere."""
    merit = run.merit
    if run.source_score is None:
        logs = TIME * np.log(np.arange(1, len(run) + 1))
    elif merit.max() > 0:
        logs = np.log(np.maximum(merit, 1e-6 * merit.max()))
    else:
        logs = -LOSS * np.log(np.maximum(-merit, 1e-12))
    relative: np.ndarray = logs - logs.max()
    return relative


def trend(run: Trajectories, width: float) -> np.ndarray:
    """`standing` without its noise: a line fitted around each checkpoint, over `width` of the run."""
    position = np.linspace(0, 1, len(run))
    offset = position - position[:, None]
    near = np.exp(-0.5 * (offset / max(width, position[1] / 2)) ** 2)
    first, second = ((near * offset**power).sum(1, keepdims=True) for power in (1, 2))
    weights = near * (second - offset * first)
    smoothed: np.ndarray = weights @ standing(run) / weights.sum(1)
    return smoothed
