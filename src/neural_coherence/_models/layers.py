"""Find a model's layers by watching it run.

A layer is one call of a module that computes something for each example, and inside which no other
layer ran. So an Identity or a Dropout is none, a ReLU that is called three times is three, and
attention, parametrized and LoRA modules count whole. Running two and then three examples shows which
axis is the batch; running a shorter sequence shows which axes are tokens, and padding it shows whether
the model lets padding through.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeGuard

import torch
from torch import Tensor, nn

from neural_coherence._display.text import first_of
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Batch, Examples
from neural_coherence._examples.batches import map_tensors, real_tokens
from neural_coherence._examples.items import MASK
from neural_coherence._models.calling import Caller
from neural_coherence._models.layout import Layout, first_tensor

Call = tuple[nn.Module, int]  # a module, and how often it has run before in this pass
PROBED = 3
EXPERTS = re.compile(r"(^|\.)experts$")
RESHAPES = (nn.Flatten, nn.Unflatten)  # they copy on some memory layouts, and still compute nothing


@dataclass(frozen=True)
class Layer:
    name: str  # its module's; for later calls, `name#2`, `name#3`
    call: Call
    layout: Layout
    width: int  # D: an example's values, after the mean over tokens


@dataclass(frozen=True)
class LayerMap:
    layers: tuple[Layer, ...]  # in execution order
    names: Mapping[nn.Module, str]  # of every module that can be watched
    layouts: Mapping[Call, Layout]  # of all their calls that return something for each example
    head: Call | None  # the last linear layer: what enters it are the features
    head_sizes: Collection[int]  # of the last weights, one of which a classifier's number of outputs is
    largest: int  # the most values that one example takes in any layer
    unbatchable: bool  # it is random even in eval mode, or padding reaches its real tokens


def find_layers(
    caller: Caller, examples: Examples, include: Sequence[str], exclude: Sequence[str]
) -> LayerMap:
    """Run inside `caller.evaluating()`."""
    longer, shorter = sorted((0, len(examples) - 1), key=lambda row: -_length(examples.batch([row])))

    def batch(count: int) -> Batch:
        # One example twice: where its copies agree shows how examples share an axis.
        return caller.place(examples.batch([longer, longer, shorter][:count]))

    watcher = _Watcher(caller, _named_modules(caller.model))
    pair = watcher.shapes(batch(2))
    token_axes = _token_finder(watcher, batch(2), pair)
    found: dict[Call, Layer] = {}
    layouts: dict[Call, Layout] = {}
    entered: list[tuple[int, dict[torch.UntypedStorage, int]]] = []
    differing: list[Call] = []
    mask = real_tokens(three := batch(3))

    def enter(inputs: Sequence[object]) -> None:
        entered.append((len(found), {x.untyped_storage(): x._version for x in inputs if _is_plain(x)}))

    def leave(call: Call, output: Tensor | None) -> None:
        (module, earlier), (found_before, inputs) = call, entered.pop()
        if output is None or call not in pair or (layout := _layout(pair[call], output)) is None:
            return
        layouts[call] = layout = replace(layout, token_axes=token_axes(call, layout))
        is_its_input = inputs.get(output.untyped_storage()) == output._version  # or a view of it, unchanged
        if not (is_its_input or len(found) > found_before or isinstance(module, RESHAPES)):
            name = watcher.names[module] + (f"#{earlier + 1}" if earlier else "")
            found[call] = Layer(name, call, layout, layout.flatten(output, 3, mask).shape[1])
            if not _copies_agree(layout, output):
                differing.append(call)

    watcher.run(three, leave, enter)
    if not found:
        raise CoherenceError(
            "No layer of the model fired. A traced or scripted model hides its layers: pass the "
            "original torch.nn.Module. With forward=, check that it calls the model."
        )
    return LayerMap(
        layers=_chosen(list(found.values()), include, exclude),
        names=watcher.names,
        layouts=layouts,
        head=next((call for call in reversed(found) if hasattr(call[0], "out_features")), None),
        head_sizes=_head_sizes(caller.model, [module for module, _ in found]),
        largest=max(pair[call].numel() for call in found) // 2,
        unbatchable=bool(differing)
        or _resamples(batch(2), pair, found)
        or _padding_leaks(watcher, batch(2), found),
    )


@dataclass(frozen=True)
class _Watcher:
    """Runs a batch, and shows each named module's output, or None if that is no tensor of real numbers."""

    caller: Caller
    names: dict[nn.Module, str]

    def run(
        self,
        batch: Batch,
        leave: Callable[[Call, Tensor | None], None],
        enter: Callable[[Sequence[object]], None] = lambda inputs: None,
    ) -> object:
        calls: Counter[nn.Module] = Counter()

        def before(module: nn.Module, inputs: tuple[object, ...], named: dict[str, object]) -> None:
            enter((*inputs, *named.values()))

        def after(module: nn.Module, _: object, output: object) -> None:
            tensor = first_tensor(output)
            usable = _is_plain(tensor) and tensor.is_floating_point() and tensor.numel() > 0
            leave((module, calls[module]), tensor if usable else None)
            calls[module] += 1

        with ExitStack() as hooks:
            for module in self.names:
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(after))
            return self.caller(batch, "source")

    def shapes(self, batch: Batch) -> dict[Call, torch.Size]:
        shapes = {}

        def note(call: Call, output: Tensor | None) -> None:
            if output is not None:
                shapes[call] = output.shape

        self.run(batch, note)
        return shapes


def _head_sizes(model: nn.Module, layers: Sequence[nn.Module]) -> set[int]:
    weights = next((own for module in reversed(layers) if (own := list(module.parameters()))), [])
    # A head may also be a bare matrix, which its owner applies with no module to watch.
    weights += [p for one in set(model.modules()) - set(layers) for p in one.parameters(False) if p.ndim == 2]
    return {size for p in weights if p.ndim >= 2 for size in p.shape[:2]}


def _named_modules(model: nn.Module) -> dict[nn.Module, str]:
    names = {module: name.replace("._orig_mod", "") for name, module in model.named_modules()}
    # An adapter's parts are not the layer, and an expert sees whichever tokens are routed to it.
    wholes = [one for one, name in names.items() if hasattr(one, "base_layer") or EXPERTS.search(name)]
    hidden = {part for whole in wholes for child in whole.children() for part in child.modules()}
    if len(names) > 1:
        hidden.add(model)
    return {
        module: name or type(module).__name__
        for module, name in names.items()
        if module not in hidden and not isinstance(module, torch.jit.ScriptModule)
    }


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
    strides = split.stride()
    order = (0, *sorted(range(1, split.ndim), key=lambda axis: -strides[axis]))
    return layout if split.is_contiguous() else replace(layout, order=order)


def _copies_agree(layout: Layout, three: Tensor) -> bool:
    first, second, _ = layout.split(three, 3).float()
    return not (first - second).norm() > 0.02 * first.norm()


def _token_finder(
    watcher: _Watcher, batch: Batch, shapes: dict[Call, torch.Size]
) -> Callable[[Call, Layout], tuple[int, ...]]:
    if not (length := _length(batch)):
        return lambda call, layout: ()
    try:
        resized = watcher.shapes(_with_tokens(batch, _other_tokens(length)))
    except CoherenceError:  # the model takes one length only, so sizes must tell
        if isinstance(batch, Tensor):  # and without a mask, these may be a table's categories
            return lambda call, layout: ()
        resized = {}

    def find(call: Call, layout: Layout) -> tuple[int, ...]:
        sizes = _split_shape(layout, shapes[call])
        if call not in resized:
            return tuple(axis for axis, size in enumerate(sizes) if axis and size == length)[:1]
        pairs = zip(sizes, _split_shape(layout, resized[call]), strict=False)
        return tuple(axis for axis, (before, after) in enumerate(pairs) if before != after)

    return find


def _resamples(pair: Batch, shapes: dict[Call, torch.Size], found: dict[Call, Layer]) -> bool:
    """Whether a masked sequence changes its length, as audio does. Its mask could then only be guessed."""
    if not (isinstance(pair, dict) and MASK in pair):
        return False
    layouts = ((layer.layout, shapes[call]) for call, layer in found.items())
    lengths = {_split_shape(layout, shape)[axis] for layout, shape in layouts for axis in layout.token_axes}
    return not lengths <= {_length(pair)}


def _padding_leaks(watcher: _Watcher, pair: Batch, found: dict[Call, Layer]) -> bool:
    """Whether any layer changes when a sequence is padded: a backward LSTM's does, or a convolution's."""
    length = _length(pair)
    if length < 2 or not (isinstance(pair, dict) and MASK in pair):
        return False

    def first_example(batch: Batch) -> dict[Call, Tensor]:
        vectors = {}

        def note(call: Call, output: Tensor | None) -> None:
            if output is not None and call in found:
                vectors[call] = found[call].layout.flatten(output, 2, real_tokens(batch))[0].float().clone()

        watcher.run(batch, note)
        return vectors

    kept = _other_tokens(length)
    padded = _with_tokens(pair, kept + [0] * (length - len(kept)))
    assert isinstance(padded, dict)
    padded[MASK][0, len(kept) :] = 0
    try:
        alone, beside = first_example(_with_tokens(pair, kept)), first_example(padded)
    except CoherenceError:  # no telling, and one example at a time is always right
        return True
    is_half = any(parameter.element_size() < 4 for parameter in watcher.caller.model.parameters())
    tolerance = 0.05 if is_half else 0.001
    return any(
        vector.shape != beside[call].shape or not (vector - beside[call]).norm() <= tolerance * vector.norm()
        for call, vector in alone.items()
        if call in beside
    )


def _length(batch: Batch) -> int:
    mask = real_tokens(batch)
    return 0 if mask is None else mask.shape[1]


def _other_tokens(length: int) -> list[int]:
    """Positions that make a sequence of another length. The last stays: some models look for it."""
    return [*range(length * 3 // 4 - 1), length - 1] if length > 1 else [0, 0]


def _with_tokens(batch: Batch, positions: list[int]) -> Batch:
    length = _length(batch)
    return map_tensors(batch, lambda x: x[:, positions] if x.shape[1:2] == (length,) else x)


def _is_plain(value: object) -> TypeGuard[Tensor]:
    """Sparse and nested tensors have no storage to compare, and inference tensors no version."""
    if not isinstance(value, Tensor):
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_inference())


def _split_shape(layout: Layout, of_two: torch.Size) -> torch.Size:
    return layout.split(torch.empty(of_two, device="meta"), 2).shape


def is_chosen(name: str, include: Sequence[str], exclude: Sequence[str] = ()) -> bool:
    """A pattern names a layer, or any module that holds it."""

    def matches(patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(name, one) or fnmatchcase(name, f"{one}[.#]*") for one in patterns)

    return matches(include or ["*"]) and not matches(exclude)


def _chosen(layers: list[Layer], include: Sequence[str], exclude: Sequence[str]) -> tuple[Layer, ...]:
    known = first_of([layer.name for layer in layers], 8)
    for pattern in (*include, *exclude):
        if not any(is_chosen(layer.name, [pattern]) for layer in layers):
            raise CoherenceError(f"No layer matches {pattern!r}. The layers are: {known}")
    chosen = tuple(one for one in layers if is_chosen(one.name, include, exclude))
    if not chosen:
        raise CoherenceError(f"include and exclude leave no layer. The layers are: {known}")
    return chosen
