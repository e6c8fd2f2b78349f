"""Find a model's layers by watching it run.

A layer is one call of a module that computes something for each example, and inside which no other
layer ran. So an Identity or a Dropout is none, a ReLU that is called three times is three, and
attention, parametrized and LoRA modules count whole. Running two and then three examples shows which
axis is the batch; running a shorter sequence shows which axes are tokens.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._measure.calling import Caller, logits_of, map_tensors, real_tokens
from neural_coherence._measure.layout import Layout, first_tensor
from neural_coherence._readers.examples import Batch, Examples

Call = tuple[nn.Module, int]  # a module, and how often it has run before in this pass
RESHAPES = (nn.Flatten, nn.Unflatten)  # they copy on some memory layouts, and still compute nothing


@dataclass(frozen=True)
class Layer:
    name: str
    call: Call
    layout: Layout


@dataclass(frozen=True)
class Survey:
    layers: tuple[Layer, ...]  # in execution order
    head: Call | None  # the last linear layer: what enters it are the features
    classes: int | None  # the number of logits, if the model returns any
    largest: int  # the most values that one example takes in any layer
    is_random: bool  # even in eval mode


def survey(caller: Caller, examples: Examples, include: Sequence[str], exclude: Sequence[str]) -> Survey:
    """Run inside `caller.evaluating()`."""
    names = _named_modules(caller.model)

    def batch(count: int) -> Batch:
        # The first example twice: where its copies agree shows how examples share an axis.
        return map_tensors(caller.place(examples.batch([0, 0, len(examples) - 1])), lambda x: x[:count])

    pair = _shapes(caller, names, batch(2))
    token_axes = _token_finder(caller, names, batch(2), pair)
    found: dict[Call, Layout] = {}
    entered: list[tuple[int, dict[int, int]]] = []
    differing: list[Call] = []

    def enter(inputs: Sequence[object]) -> None:
        entered.append((len(found), {_storage(x): x._version for x in inputs if isinstance(x, Tensor)}))

    def leave(call: Call, output: Tensor | None) -> None:
        found_before, inputs = entered.pop()
        if output is None or call not in pair or len(found) > found_before or isinstance(call[0], RESHAPES):
            return
        if inputs.get(_storage(output)) == output._version:  # its input, or a view of it, unchanged
            return
        if (layout := _layout(pair[call], output)) is not None:
            found[call] = replace(layout, token_axes=token_axes(call, layout))
            if not _copies_agree(layout, output):
                differing.append(call)

    logits = logits_of(_watch(caller, names, batch(3), leave, enter), 3)
    if not found:
        raise CoherenceError(
            "No layer of the model fired. A traced or scripted model hides its layers: pass the "
            "original torch.nn.Module. With forward=, check that it calls the model."
        )
    return Survey(
        layers=_chosen(_named(found, names), include, exclude),
        head=next((call for call in reversed(found) if hasattr(call[0], "out_features")), None),
        classes=None if logits is None else logits.shape[1],
        largest=max(pair[call].numel() for call in found) // 2,
        is_random=bool(differing),
    )


def _named_modules(model: nn.Module) -> dict[nn.Module, str]:
    names = {module: name.replace("._orig_mod", "") for name, module in model.named_modules()}
    adapters = [module for module in names if hasattr(module, "base_layer")]
    hidden = {part for adapter in adapters for child in adapter.children() for part in child.modules()}
    if len(names) > 1:
        hidden.add(model)
    return {
        module: name or type(module).__name__
        for module, name in names.items()
        if module not in hidden and not isinstance(module, torch.jit.ScriptModule)
    }


def _watch(
    caller: Caller,
    names: dict[nn.Module, str],
    batch: Batch,
    leave: Callable[[Call, Tensor | None], None],
    enter: Callable[[Sequence[object]], None] = lambda inputs: None,
) -> object:
    calls: Counter[nn.Module] = Counter()

    def after(module: nn.Module, _: object, output: object) -> None:
        tensor = first_tensor(output)
        usable = tensor is not None and tensor.is_floating_point() and tensor.numel() > 0
        leave((module, calls[module]), tensor if usable else None)
        calls[module] += 1

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(
                module.register_forward_pre_hook(lambda _, a, k: enter((*a, *k.values())), with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(after))
        return caller(batch, "source")


def _shapes(caller: Caller, names: dict[nn.Module, str], batch: Batch) -> dict[Call, torch.Size]:
    shapes = {}

    def note(call: Call, output: Tensor | None) -> None:
        if output is not None:
            shapes[call] = output.shape

    _watch(caller, names, batch, note)
    return shapes


def _layout(of_two: torch.Size, three: Tensor) -> Layout | None:
    """None for what does not belong to single examples, such as weights and position embeddings."""
    grown = [axis for axis, size in enumerate(of_two) if size != three.shape[axis : axis + 1].numel()]
    if len(of_two) != three.ndim or len(grown) != 1 or 3 * of_two[grown[0]] != 2 * three.shape[grown[0]]:
        return None
    layout = Layout(grown[0])
    if three.shape[grown[0]] > 3 and not _copies_agree(layout, three):
        interleaved = replace(layout, interleaved=True)
        layout = interleaved if _copies_agree(interleaved, three) else layout
    split = layout.split(three, 3)
    order = (0, *sorted(range(1, split.ndim), key=lambda axis: -split.stride(axis)))
    return layout if split.is_contiguous() else replace(layout, order=order)


def _copies_agree(layout: Layout, three: Tensor) -> bool:
    first, second, _ = layout.split(three, 3).float()
    return not (first - second).norm() > 0.02 * first.norm()


def _token_finder(
    caller: Caller, names: dict[nn.Module, str], batch: Batch, shapes: dict[Call, torch.Size]
) -> Callable[[Call, Layout], tuple[int, ...]]:
    mask = real_tokens(batch)
    if mask is None:
        return lambda call, layout: ()
    length = mask.shape[1]
    tokens = torch.arange(length * 3 // 4 if length > 1 else 2, device=mask.device) % length
    try:
        resized = _shapes(
            caller, names, map_tensors(batch, lambda x: x[:, tokens] if x.shape[:2] == mask.shape else x)
        )
    except CoherenceError:  # the model takes one length only, so sizes must tell
        resized = {}

    def find(call: Call, layout: Layout) -> tuple[int, ...]:
        split = partial(_split_shape, layout)
        if call not in resized:
            return tuple(axis for axis, size in enumerate(split(shapes[call])) if axis and size == length)[:1]
        sizes = zip(split(shapes[call]), split(resized[call]), strict=False)
        return tuple(axis for axis, (before, after) in enumerate(sizes) if before != after)

    return find


def _split_shape(layout: Layout, of_two: torch.Size) -> torch.Size:
    return layout.split(torch.empty(of_two, device="meta"), 2).shape


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _named(found: dict[Call, Layout], names: dict[nn.Module, str]) -> list[Layer]:
    """Later calls of a module are `name#2`, `name#3`."""
    return [
        Layer(names[module] + (f"#{before + 1}" if before else ""), (module, before), layout)
        for (module, before), layout in found.items()
    ]


def _chosen(layers: list[Layer], include: Sequence[str], exclude: Sequence[str]) -> tuple[Layer, ...]:
    def matches(layer: Layer, patterns: Sequence[str]) -> bool:
        """A pattern names a layer, or any module that holds it."""
        return any(fnmatchcase(layer.name, p) or fnmatchcase(layer.name, f"{p}[.#]*") for p in patterns)

    known = ", ".join(layer.name for layer in layers[:8]) + (", ..." if len(layers) > 8 else "")
    for pattern in (*include, *exclude):
        if not any(matches(layer, [pattern]) for layer in layers):
            raise CoherenceError(f"No layer matches {pattern!r}. The layers are: {known}")
    chosen = tuple(one for one in layers if matches(one, include or ["*"]) and not matches(one, exclude))
    if not chosen:
        raise CoherenceError(f"include and exclude leave no layer. The layers are: {known}")
    return chosen
