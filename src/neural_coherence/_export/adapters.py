"""Adapters whose update is a product of factors: the mean of products is not the product of means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

MAX_ERROR = 0.1  # in any layer, as a share of the mean update's Frobenius norm

State = Mapping[str, Tensor]
_LORA = re.compile(r"lora_(embedding_)?(a|b|down|up)", re.IGNORECASE)


@dataclass(frozen=True)
class Factors:
    """The tensors of one adapted layer."""

    keys: list[str]
    is_lora: bool  # then the keys are those of A and B, and the update is a fixed multiple of BA

    def mean(self, states: Sequence[State]) -> tuple[dict[str, Tensor], float]:
        """Factors of the same shapes for the mean update, and their relative error."""
        stacks = [torch.stack([state[key].double() for state in states]) for key in self.keys]
        means = [stack.mean(0) for stack in stacks]
        # The product of means misses a covariance, which the spreads of two factors bound.
        spreads = sorted(_share(stack - mean, stack) for stack, mean in zip(stacks, means, strict=True))
        error = spreads[-1] * sum(spreads[:-1])
        if self.is_lora and error:
            *factors, error = _truncated_mean(*(stack.flatten(2) for stack in stacks))
            means = [factor.reshape(mean.shape) for factor, mean in zip(factors, means, strict=True)]
        return {k: mean.to(states[0][k].dtype) for k, mean in zip(self.keys, means, strict=True)}, error

    def update_cosine(self, first: State, second: State) -> float:
        """Between two LoRA updates, without forming them."""

        def inner(one: State, other: State) -> Tensor:
            (a, b), (c, d) = ([state[key].double().flatten(1) for key in self.keys] for state in (one, other))
            return ((b.T @ d) * (a @ c.T)).sum()

        norms = (inner(first, first) * inner(second, second)).sqrt()
        return float(inner(first, second) / norms) if norms else 0.0


def factors_in(state: State, model: nn.Module) -> list[Factors]:
    """Those of PEFT's layers, and of any LoRA that goes by the usual names."""
    names = {name for module in model.modules() for name in getattr(module, "adapter_layer_names", ())}
    names -= {"lora_magnitude_vector"}  # DoRA's lengths are weights in their own right
    # One pair of matrices holds the factors of all experts side by side.
    stacked = tuple(
        f"{name}.lora_" for name, module in model.named_modules() if getattr(module, "num_experts", 1) != 1
    )
    layers = defaultdict(list)
    for key, tensor in state.items():
        parts = key.split(".")
        layer = tuple(part for part in parts if not (part in names or _LORA.fullmatch(part)))
        if len(layer) < len(parts) and tensor.is_floating_point() and tensor.numel():
            layers[layer[:-1] if layer[-1:] == ("weight",) else layer].append(key)
    return [
        Factors(keys, not keys[0].startswith(stacked) and _is_lora(keys, state))
        for keys in map(sorted, layers.values())
    ]


def _is_lora(keys: Iterable[str], state: State) -> bool:
    match [state[key] for key in keys]:
        case [a, b] if all(map(_LORA.search, keys)) and a.ndim == b.ndim > 1:
            # Factors that are stored transposed would meet along their long side.
            return len(a) == b[0].numel() and len(a) <= max(len(b), a[0].numel())
    return False


def _truncated_mean(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, float]:
    """The best approximation of rank r to the mean of BA, from A as [n, r, in] and B as [n, out, r]."""
    count, rank = a.shape[:2]
    left, left_core = torch.linalg.qr(torch.cat(b.unbind(), 1))
    right, right_core = torch.linalg.qr(a.flatten(0, 1).T)
    u, values, vh = torch.linalg.svd(left_core @ right_core.T / count, full_matrices=False)
    roots = values[:rank].sqrt()
    spare = rank - len(roots)  # of a layer that is narrower than the rank
    new_a = nn.functional.pad(roots[:, None] * vh[:rank] @ right.T, (0, 0, 0, spare))
    new_b = nn.functional.pad(left @ u[:, :rank] * roots, (0, spare))
    return new_a, new_b, _share(values[rank:], values)


def _share(part: Tensor, whole: Tensor) -> float:
    return float(part.norm() / whole.norm()) if whole.any() else 0.0
