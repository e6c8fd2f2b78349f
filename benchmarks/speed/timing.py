"""Every side in one process, in turns, so that a busy machine slows them alike."""

import time
from collections.abc import Callable

import numpy as np
import torch


def in_turns(rounds: int, *works: Callable[[], object]) -> np.ndarray:
    """Seconds, [work, round]."""
    return np.array([[_seconds(work) for work in works] for _ in range(rounds)]).T


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
