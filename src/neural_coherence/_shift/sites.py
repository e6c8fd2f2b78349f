"""Where a model can be corrected.

A name only makes a layer a candidate. It counts once a trial change of its tensors has changed its output
as promised, which also shows the channels' axis and whether it multiplies by weight or by 1 + weight.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._examples import Examples
from neural_coherence._models.layers import PROBED, Call
from neural_coherence._models.layout import Layout
from neural_coherence._probe.output_shape import output_of
from neural_coherence._probe.probe import Probe
from neural_coherence._probe.readout import Readout
from neural_coherence._shift.folds import Affine, Fold, RunningStatistics, trying
from neural_coherence._tasks.arrays import centred_rows
from neural_coherence._tasks.response import Response

NORM = re.compile(
    r"(?<!_weight)(?<!_spectral)norm(?!ali[sz]e)", re.IGNORECASE
)  # not of weights, nor of pixels
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
WIDEST_PATCH = 3072  # values; the principal components of more would take longer than the model
HEAD_CANDIDATES = 3


@dataclass(frozen=True, eq=False)
class Site:
    """Channels that one set of tensors scales. A shared or tied layer is one site with several calls."""

    name: str
    calls: dict[Call, Layout]
    axis: int  # of the channels: 1 or -1
    fold: Fold | None = None  # without one, the site is only watched


@dataclass(frozen=True, eq=False)
class Stem:
    """The layer that reads the input."""

    name: str
    layer: Any
    can_change: bool
    offset: tuple[Tensor, int] | None  # a tensor that is added to its output, with this sign


@dataclass(frozen=True)
class Sites:
    stem: Stem | None
    layers: tuple[Site, ...]  # in execution order
    head_bias: Tensor | None
    unusable: tuple[str, ...]  # norm layers that can hold no correction


@dataclass(frozen=True, eq=False)
class _Seen:
    """A module's first call."""

    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: object


def find_sites(probe: Probe, examples: Examples, editable: Collection[Tensor], readout: Readout) -> Sites:
    """Only `editable` tensors will change. Run inside `caller.evaluating()`."""
    layouts, names = probe.layer_map.layouts, probe.layer_map.names
    batch = probe.caller.place(examples.batch(range(PROBED)))
    seen: dict[nn.Module, _Seen] = {}
    norms: dict[nn.Module, Site | None] = {}

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        if module not in seen:
            is_early = len(seen) < 2  # the stem and what follows it; other tensors are let go
            seen[module] = _Seen(module, args if is_early else (), {}, output if is_early else None)
            if _is_norm(module):
                norms[module] = _tried(_Seen(module, args, kwargs, output), probe)

    with ExitStack() as hooks:
        for module in names:
            if _is_norm(module) or next(module.parameters(recurse=False), None) is not None:
                hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        returned = probe.caller(batch, "source")

    chosen = {module for module in seen if probe.includes(names[module])}
    tied: dict[object, Site] = {}
    for module, site in norms.items():
        if site and module in chosen:
            weight = _own(module, "weight")
            tied.setdefault(module if weight is None else weight, site).calls.update(site.calls)
    layers = [replace(site, fold=site.fold and _within(site.fold, editable)) for site in tied.values()]
    stem = _stem([*seen.values()][:2], probe, editable)
    if not layers:  # a shift can still be seen, in the layers between the stem and the head
        plain = [one for one in [*seen][bool(stem) : -1] if one in chosen and (one, 0) in layouts]
        layers = [
            Site(names[one], {(one, 0): layouts[one, 0]}, 1 if isinstance(one, CONVOLUTIONS) else -1)
            for one in plain
            if isinstance(one, (*CONVOLUTIONS, nn.Linear, nn.Embedding))
        ]
    usable = {module for site in layers if site.fold for module, _ in site.calls}
    biases = [bias for one in seen if one in chosen and (bias := _own(one, "bias")) in editable]
    return Sites(
        stem=stem if stem and stem.layer in chosen else None,
        layers=tuple(layers),
        head_bias=_head_bias(probe, readout, batch, returned, biases) if readout.classes else None,
        unusable=tuple(names[one] for one in norms if one in chosen and _tap(one) not in usable),
    )


def _is_norm(module: nn.Module) -> bool:
    is_leaf = all(next(child.parameters(), None) is None for child in module.children())
    return is_leaf and any(NORM.search(kind.__name__) for kind in type(module).__mro__)


def _own(module: nn.Module, name: str) -> Tensor | None:
    """Not one that is computed anew at each call."""
    tensor = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]).get(name)
    return tensor if tensor is not None and tensor.is_floating_point() else None


def _tap(module: nn.Module) -> nn.Module:
    """timm's BatchNormAct2d and its kin end with their activation; `drop` comes just before it."""
    return dict(module.named_children()).get("drop") or module


def _tried(seen: _Seen, probe: Probe) -> Site | None:
    module, tap = seen.module, _tap(seen.module)
    calls = {call: layout for call, layout in probe.layer_map.layouts.items() if call[0] is tap}
    if not calls or not isinstance(seen.output, Tensor):
        return None

    def tapped() -> Tensor:
        found: list[Tensor] = []
        with tap.register_forward_hook(lambda _, __, output: found.append(output.float().clone())):
            returned: Tensor = module.forward(*seen.args, **seen.kwargs)
        return found[0] if found else returned.float()

    name, before = probe.layer_map.names[module], tapped()
    for fold, width in _folds(module):
        scale, offset = 1.5 + torch.rand(2, width, generator=torch.Generator().manual_seed(0)).to(before)
        offset = offset * before.abs().mean() * fold.shifts
        with trying(fold(scale, offset)):
            after = tapped()
        for axis in (-1, 1):
            if before.shape[axis:][:1] == (width,) and not any(
                one.batch_axis == axis for one in calls.values()
            ):
                promised = before.movedim(axis, -1) * scale + offset
                if (after.movedim(axis, -1) - promised).norm() <= 0.02 * promised.norm():
                    return Site(name, calls, axis, fold)
    if _own(module, "weight") is None and before.ndim > 1:
        return Site(name, calls, -1 if hasattr(module, "normalized_shape") else 1)
    return None


def _folds(module: Any) -> Iterator[tuple[Fold, int]]:
    weight, mean, variance = (_own(module, name) for name in ("weight", "running_mean", "running_var"))
    if weight is not None and weight.ndim == 1:
        yield from ((Affine(weight, _own(module, "bias"), base), len(weight)) for base in (0, 1))
    elif mean is not None and variance is not None:
        yield RunningStatistics(mean, variance, module.eps), len(mean)


def _within(fold: Fold, editable: Collection[Tensor]) -> Fold | None:
    if isinstance(fold, RunningStatistics):
        return fold if fold.mean in editable and fold.variance in editable else None
    if fold.bias is not None and fold.bias not in editable:
        return None
    fold = fold if fold.weight in editable else replace(fold, weight=None)
    return fold if fold.scales or fold.shifts else None


def _stem(first: list[_Seen], probe: Probe, editable: Collection[Tensor]) -> Stem | None:
    if not first or not isinstance(layer := first[0].module, (*CONVOLUTIONS, nn.Linear)):
        return None
    weight, inputs, layouts = _own(layer, "weight"), first[0].args, probe.layer_map.layouts
    if weight is None or weight[0].numel() > WIDEST_PATCH or getattr(layer, "groups", 1) > 1:
        return None
    if (layer, 1) in layouts or not inputs or len(inputs[0]) != PROBED or layouts.get((layer, 0)) is None:
        return None
    offsets = [(_own(layer, "bias"), 1)]
    if (after := first[-1]).args and after.args[0] is first[0].output:
        offsets.append((_own(after.module, "running_mean"), -1))
    offset = next(((one, sign) for one, sign in offsets if one is not None and one in editable), None)
    return Stem(probe.layer_map.names[layer], layer, weight in editable, offset)


def _head_bias(
    probe: Probe, readout: Readout, batch: Any, returned: object, biases: list[Any]
) -> Tensor | None:
    def centred(returned: object) -> np.ndarray:
        output = output_of(returned, PROBED)
        assert output is not None
        logits = readout.task.extract(Response(output, is_squashed=readout.is_squashed))
        return centred_rows(readout.task.standardised(logits.cpu().numpy()))

    nudge = np.linspace(-2, 2, readout.classes or 0, dtype=np.float32)
    for bias in [one for one in biases if one.shape == readout.shape][::-1][:HEAD_CANDIDATES]:
        with trying({bias: bias + as_bias(nudge, bias).to(bias)}):
            moved = centred(probe.caller(batch, "source")) - centred(returned)
        if np.median(abs(moved - nudge)) < 0.1:
            return torch.as_tensor(bias)
    return None


def as_bias(push: np.ndarray, bias: Tensor) -> Tensor:
    """What moves the logits by `push`. A lone logit is the difference between two."""
    return torch.from_numpy(push if len(push) == len(bias) else np.diff(push)).to(bias.device)
