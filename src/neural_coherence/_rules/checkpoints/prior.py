"""Any source score, on the scale of a log accuracy. Units cancel, so per cent and fractions agree."""

import numpy as np

from neural_coherence._results.trajectories import Trajectories

LOSS = 0.4  # 10% less loss counts like 4% more accuracy
TIME = 0.15  # with no score, twice the training counts like 11% more accuracy
# A best score below this share of the usual gap to it says that zero is no natural end of the scale.
NEAR_ZERO_LOSS, NEAR_ZERO_REWARD = 0.01, 0.1
SCALE_IN_GAPS = 10  # so that one diverged checkpoint does not set the scale


def source_prior(run: Trajectories) -> np.ndarray:
    """[T]: 0 at the best checkpoint on the source, and negative elsewhere."""
    if run.source_score is None:
        logs = TIME * np.log(np.arange(1, len(run) + 1))
        return np.asarray(logs - logs.max())
    return log_scale(run.oriented_score, run.higher_is_better)


def log_scale(score: np.ndarray, higher_is_better: bool) -> np.ndarray:
    """Of scores that are turned so that higher is better. `higher_is_better` is how they were logged."""
    best, gaps = score.max(), score.max() - score
    usual_gap = np.median(gaps[gaps > 0]) if gaps.any() else 0
    if not usual_gap:
        logs = np.zeros(len(score))
    elif score.min() >= 0:
        logs = np.log(np.maximum(score, 1e-6 * best))
    elif -best > usual_gap * (NEAR_ZERO_REWARD if higher_is_better else NEAR_ZERO_LOSS):
        logs = -LOSS * np.log(-score)
    else:  # ratios mean nothing around zero, so the scores' own spread is the scale
        logs = -np.log1p(gaps / max(abs(best), min(gaps.max(), SCALE_IN_GAPS * usual_gap)))
    relative: np.ndarray = logs - logs.max()
    return relative


def trend(run: Trajectories, width: float) -> np.ndarray:
    """`source_prior` without its noise: a line fitted around each checkpoint, over `width` of the run."""
    if (count := len(run)) == 1:
        return source_prior(run)
    offset = np.arange(1 - count, count) / (count - 1)
    near = np.exp(-0.5 * (offset / max(width, 0.5 / (count - 1))) ** 2)

    def around(values: np.ndarray, power: int) -> np.ndarray:
        return np.correlate(near * offset**power, values)[::-1]

    total, first, second = (around(np.ones(count), power) for power in range(3))
    level, tilt = (around(source_prior(run), power) for power in range(2))
    smoothed: np.ndarray = (second * level - first * tilt) / (second * total - first**2)
    return smoothed
