"""The mean of state dicts that belong together."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._export.adapters import MAX_ERROR, State, factors_in
from neural_coherence._export.likeness import is_continuous, why_apart, widened


def mean_of(
    states: Iterable[tuple[int, State]], model: nn.Module, strict: bool = False
) -> tuple[dict[str, Tensor], tuple[int, ...]]:
    """The mean of the first state and those that can be averaged with it, and their steps.

    `states` are pairs of a step and its weights, best first. With `strict`, none may be left out.
    """
    remaining = iter(states)
    first, pick = next(remaining)
    steps, mean = [first], _Mean(pick, model)
    for step, state in remaining:
        if (reason := mean.add(state)) is None:
            steps.append(step)
        elif strict:
            raise CoherenceError(
                f"Cannot average step {step} with the pick, step {first}: {reason}. "
                f"Pass --top {len(steps)}, or no --top to take the checkpoints that fit."
            )
        del state  # before the next one is read
    return mean.state(), tuple(steps)


class _Mean:
    def __init__(self, pick: State, model: nn.Module) -> None:
        self._pick, self._model = pick, model
        self._adapters = factors_in(pick, model)
        self._factors = {key: pick[key] for layer in self._adapters for key in layer.keys}
        self._members = [self._factors]
        # Counters and other integers stay the pick's.
        self._running = {
            key: widened(value).clone()
            for key, value in pick.items()
            if is_continuous(value) and key not in self._factors
        }

    def add(self, state: State) -> str | None:
        """Take `state` in, or say why not."""
        if reason := why_apart(self._pick, state, self._model, self._adapters):
            return reason
        members = [*self._members, {key: state[key] for key in self._factors}]
        factors: dict[str, Tensor] = {}
        for layer in self._adapters:
            tensors, error = layer.mean(members)
            if not error <= MAX_ERROR:
                return f"an adapter of this size would miss the mean update by {error:.0%} ({layer.keys[0]})"
            factors |= tensors
        self._members, self._factors = members, factors
        for key, mean in list(self._running.items()):
            if key in state and state[key].shape == mean.shape:
                value = state[key].to(mean.dtype)
                # A mask's infinities must not become NaN.
                mean.copy_(torch.where(mean == value, mean, mean.lerp(value, 1 / len(members))))
            else:  # a history that grows beside the weights
                del self._running[key]
        return None

    def state(self) -> dict[str, Tensor]:
        means = self._running | self._factors
        return {key: means.get(key, value).to(value.dtype) for key, value in self._pick.items()}
