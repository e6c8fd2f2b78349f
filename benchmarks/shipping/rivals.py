"""Other ways to adapt a model to a few unlabeled examples, each with its best settings on development.

Each takes a model and source examples, and returns a function that adapts that model in place.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache

import torch
from torch import Tensor, nn

from ..checkpoints.networks import call
from ..checkpoints.splits import Part

Adapt = Callable[[Part], bool | None]  # answers whether it saw a shift, if it has a test
BatchNorm = nn.modules.batchnorm._BatchNorm


def nothing(model: nn.Module, source: Part) -> Adapt:
    return lambda target: None


def batch_norm(model: nn.Module, source: Part, prior: int = 8) -> Adapt:
    """Schneider et al. 2020: the stored statistics count as `prior` examples beside the target's."""

    def adapt(target: Part) -> None:
        share = len(target) / (len(target) + prior)

        def update(layer: BatchNorm, inputs: tuple[Tensor]) -> None:
            variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1, correction=0)
            layer.running_mean.lerp_(mean, share)
            layer.running_var.lerp_(variance, share)

        with ExitStack() as hooks, torch.no_grad():
            if layers := _layers(model, BatchNorm):
                for layer in layers:
                    hooks.enter_context(layer.register_forward_pre_hook(update))
                call(model, target.inputs)

    return adapt


def neo(model: nn.Module, source: Part, prior: int = 2) -> Adapt:
    """Centres the last features through the head's bias, with a prior of so many centred examples."""
    head = _layers(model, nn.Linear)[-1]

    @torch.no_grad()
    def adapt(target: Part) -> None:
        mean = call(model, target.inputs).mean(0) - head.bias
        head.bias -= len(target) / (len(target) + prior) * mean

    return adapt


def tent(model: nn.Module, source: Part, rate: float = 1e-3, steps: int = 1) -> Adapt:
    """Wang et al. 2021: lowers the entropy through the norm layers' weights and biases.

    Five examples are too few for Tent's own batch statistics, so it starts from `batch_norm`'s.
    """
    norms = _layers(model, (BatchNorm, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm))
    parameters = [parameter for layer in norms for parameter in layer.parameters()]

    def adapt(target: Part) -> None:
        batch_norm(model, source)(target)
        optimiser = torch.optim.Adam(parameters, rate)
        for _ in range(steps):
            entropy = torch.distributions.Categorical(logits=call(model, target.inputs)).entropy()
            entropy.mean().backward(inputs=parameters)
            optimiser.step()
            optimiser.zero_grad()

    return adapt


def fixed_strength(model: nn.Module, source: Part) -> Adapt:
    """This project's first rule. After a shift test, each norm layer moves 0.15 of the way back.

    In a vision transformer only the head's bias moves, 0.75 of the way.
    """
    head = _layers(model, nn.Linear)[-1]
    norms = [m for m in _layers(model, (BatchNorm, nn.GroupNorm, nn.LayerNorm)) if m.bias is not None]
    is_vit = isinstance(source.inputs, Tensor) and any(
        "Attention" in type(m).__name__ for m in model.modules()
    )
    on_source = _measure(model, source[:128], [*norms, head])

    @cache
    def chance(layer: nn.Module, n: int) -> _Chance:
        return _Chance(on_source[layer], n)

    def is_shifted(target: Part) -> bool:
        on_target = _measure(model, target, norms or [head])
        early = list(on_target)[: max(1, len(on_target) // 2)]
        found, null = zip(*(chance(m, len(target)).ratios(on_target[m]) for m in early), strict=True)
        return bool(torch.stack(found).mean() > torch.stack(null).mean((0, 1)).quantile(0.99))

    def adapt(target: Part) -> bool:
        def correct(layer: nn.Module, values: Tensor) -> Tensor:
            known, moments = chance(layer, len(target)), _moments(values, target)
            shift = known.shift(moments)
            share = (0.75 if is_vit else 0.15) * (1 - 1 / known.ratios(moments)[0]).clamp(min=0).nan_to_num()
            scale = (1 + (not is_vit) * share[1] * (2 * shift[1]).expm1()).rsqrt()
            offset = known.mean - scale * (known.mean + share[0] * shift[0] * known.variance.sqrt())
            layer.weight.movedim(0, -1).mul_(scale)
            layer.bias.mul_(scale).add_(offset)
            return values * scale + offset

        if shifted := is_shifted(target):
            _visit(model, target, [head] if is_vit else norms, correct)
        return shifted

    return adapt


class _Chance:
    """How far groups of n source examples lie from all of them, in one layer."""

    def __init__(self, moments: Tensor, n: int) -> None:
        count = moments.shape[1]
        self.mean, square = moments.mean(1)
        variance = (square - self.mean**2).clamp(min=0)
        self.variance = variance + 1e-3 * variance.mean() + 1e-12
        drawn = torch.randint(count, (400, n), generator=torch.Generator().manual_seed(0))
        groups = self._describe(nn.functional.one_hot(drawn, count).float().mean(1) @ moments)
        self.bias = groups.mean(1)
        self.distances = (groups - self.bias[:, None]).square().mean(2) * (1 + n / count)

    def _describe(self, moments: Tensor) -> Tensor:
        ratio = (moments[1] - moments[0] ** 2).clamp(min=0) / self.variance + 1e-3
        return torch.stack([(moments[0] - self.mean) / self.variance.sqrt(), ratio.log() / 2])

    def shift(self, moments: Tensor) -> Tensor:
        return self._describe(moments.mean(1)) - self.bias

    def ratios(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """The squared distances of `moments` and of the groups, over the groups' mean."""
        usual = self.distances.mean(1)
        return self.shift(moments).square().mean(1) / usual, self.distances / usual[:, None]


def _layers(model: nn.Module, kinds: type | tuple[type, ...]) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, kinds)]


def _moments(values: Tensor, part: Part) -> Tensor:
    """[2, examples, channels]: the mean and the mean square over an example's real positions."""
    values = values.reshape(len(part), -1, values.shape[-1])
    is_tokens = isinstance(part.inputs, dict) and values.shape[1] > 1
    mask = part.inputs["attention_mask"] if is_tokens else torch.ones(values.shape[:2])
    weights = (mask / mask.sum(1, keepdim=True))[:, None]
    return torch.stack([weights @ values, weights @ values.square()])[:, :, 0]


def _measure(model: nn.Module, part: Part, layers: Iterable[nn.Module]) -> dict[nn.Module, Tensor]:
    found: dict[nn.Module, list[Tensor]] = {}
    for start in range(0, len(part), 8):
        batch = part[start : start + 8]

        def keep(layer: nn.Module, values: Tensor, batch: Part = batch) -> Tensor:
            found.setdefault(layer, []).append(_moments(values, batch))
            return values

        _visit(model, batch, layers, keep)
    return {layer: torch.cat(moments, 1) for layer, moments in found.items()}


@torch.no_grad()
def _visit(
    model: nn.Module, part: Part, layers: Iterable[nn.Module], change: Callable[[nn.Module, Tensor], Tensor]
) -> None:
    """One pass, in which `change` gets each of the layers' outputs with the channels last."""

    def hook(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        is_first = isinstance(layer, (BatchNorm, nn.GroupNorm)) or type(layer).__name__ == "LayerNorm2d"
        axis = 1 if is_first else -1
        return change(layer, output.movedim(axis, -1)).movedim(-1, axis)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook))
        call(model, part.inputs)
