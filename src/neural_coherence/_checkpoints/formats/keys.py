"""Pair every tensor of a model with one in a checkpoint, or say which do not fit."""

import re
from collections.abc import Iterable, Mapping
from os.path import commonprefix

from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._models.by_name import Shapes

# What DDP, torch.compile, activation checkpointing and FSDP insert, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_KEYS_SHOWN = 8


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """The model's own parameters and buffers, so that tied ones are the same object."""
    state = model.state_dict(keep_vars=True)
    if other := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise CoherenceError(f"The model's state holds more than tensors, which is not supported: {other[0]}")
    return state


def match_keys(stored: Shapes, wanted: Mapping[str, Tensor], composite: bool = False) -> dict[str, str]:
    """For each key of `wanted`, its key in `stored`.

    Either side may carry a prefix. Stored keys outside that prefix are an error, unless the checkpoint
    is `composite`: known to hold more than the network.
    """
    attempts = [_Attempt(stored, wanted, pairs, composite) for pairs in _alignments(stored, wanted)]
    fitting = [attempt for attempt in attempts if not attempt.faults]
    if not fitting:
        closest = max(attempts, key=lambda attempt: len(attempt.keys))
        raise mismatch(closest.missing, closest.unexpected, closest.misshapen)
    if len(fitting) > 1 and fitting[0] is not attempts[0]:
        example = next(iter(wanted))
        raise CoherenceError(
            "The checkpoint holds several networks that fit the model "
            f"({', '.join(attempt.keys[example] for attempt in fitting)}). "
            "Pass the module that holds them all."
        )
    return fitting[0].keys


def mismatch(missing: Iterable[str], unexpected: Iterable[str], misshapen: Iterable[str]) -> CoherenceError:
    lines = ["The weights do not fit the model. Pass the architecture that was trained (--model)."]
    for title, keys in (
        ("Missing from the checkpoint", list(missing)),
        ("Not in the model", list(unexpected)),
        ("Another shape", list(misshapen)),
    ):
        if keys:
            more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
            lines.append(f"  {title}: {', '.join(keys[:_KEYS_SHOWN])}{more}")
    return CoherenceError("\n".join(lines))


def shape_fault(key: str, stored: Iterable[int], wanted: Iterable[int]) -> str:
    return f"{key} (saved {list(stored)}, model {list(wanted)})"


class _Attempt:
    """How well one alignment fits. `renamed` maps would-be model keys to stored keys."""

    def __init__(
        self, stored: Shapes, wanted: Mapping[str, Tensor], renamed: dict[str, str], composite: bool
    ) -> None:
        # safetensors keeps one name of a tied tensor.
        tied = {id(tensor): renamed[key] for key, tensor in wanted.items() if key in renamed}
        self.keys = {
            key: renamed.get(key, tied[id(tensor)]) for key, tensor in wanted.items() if id(tensor) in tied
        }
        used = set(self.keys.values())
        self.missing = [key for key in wanted if key not in self.keys]
        self.unexpected = [key for key in (renamed.values() if composite else stored) if key not in used]
        self.misshapen = [
            shape_fault(key, stored[source], wanted[key].shape)
            for key, source in self.keys.items()
            if not nn.parameter.is_lazy(wanted[key]) and stored[source] != wanted[key].shape
        ]
        self.faults = self.missing + self.unexpected + self.misshapen


def _alignments(stored: Shapes, wanted: Mapping[str, Tensor]) -> list[dict[str, str]]:
    """Ways to rename stored keys into model keys, the one without a prefix first."""
    if stored.keys() == wanted.keys():
        return [{key: key for key in stored}]
    ours = {_WRAPPERS.sub("", key): key for key in wanted}
    theirs = {_WRAPPERS.sub("", key): key for key in stored}

    def align(dropped: str, added: str) -> dict[str, str]:
        inside = {added + k.removeprefix(dropped): key for k, key in theirs.items() if k.startswith(dropped)}
        return {ours.get(name, name): key for name, key in inside.items()}

    ends = tuple(f".{key}" for key in [*ours][:1] + [*ours][-1:])
    droppable = {key.removesuffix(end[1:]) for key in theirs for end in ends if key.endswith(end)}
    shared = commonprefix([*ours])  # noqa: RUF071
    addable = [shared[: dot.end()] for dot in re.finditer(r"\.", shared)]
    return [align("", ""), *(align(p, "") for p in sorted(droppable)), *(align("", p) for p in addable)]
