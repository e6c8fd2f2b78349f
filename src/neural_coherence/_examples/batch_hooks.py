"""Lightning's batch hooks, which stand between a validation loader and the model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.utils.data import default_collate

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import (
    LABEL_KEYS,
    PLAIN,
    Label,
    Tensors,
    as_tensors,
    has_parts,
    is_numeric,
    split_item,
)
from neural_coherence._examples.memory import list_batch
from neural_coherence._examples.model_hints import comes_from
from neural_coherence._results.notes import Kind, Note
from neural_coherence._surroundings import kept_modes, seeded

HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_LIBRARIES = ("lightning", "pytorch_lightning")
_LABELS = (*LABEL_KEYS, "y", "target", "targets")
# What hooks ask of a trainer, for a module that has none.
_VALIDATING = {"validating": True, "evaluating": True, "current_epoch": 0, "global_step": 0}
_VALIDATING |= dict.fromkeys(("training", "testing", "predicting", "sanity_checking"), False)


class BatchHooks:
    """Sends one example through the hooks, in a batch that is laid out as the source's are."""

    def __init__(self, module: Any, trainer: Any, hooks: Mapping[str, Callable[..., Any]]) -> None:
        self._module, self._trainer, self._hooks = module, trainer, hooks
        self._names = " and ".join(name for name, hook in hooks.items() if _is_users(hook))
        self.note = Note(
            Kind.PREPROCESSING, f"The examples go through Lightning's {self._names}, as in validation."
        )
        self.like: Any = None  # a source item, which lends the parts that an unlabeled example lacks
        self._first: Tensors | None = None
        self._is_checked = False

    @classmethod
    def of(cls, model: nn.Module) -> "BatchHooks | None":
        """None unless the module or its datamodule, which goes first, overrides a hook."""
        if not any(comes_from(library, model) for library in _LIBRARIES):
            return None
        try:
            trainer = model.trainer
        except RuntimeError:  # it is attached to none
            trainer = None
        data = getattr(trainer, "datamodule", None)
        hooks = {
            name: getattr(data if _is_users(getattr(data, name, None)) else model, name) for name in HOOKS
        }
        return cls(model, trainer, hooks) if any(map(_is_users, hooks.values())) else None

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Hooks ask the module or the trainer whether to augment."""
        with kept_modes(self._module), ExitStack() as stack:
            self._module.eval()
            if self._trainer is None:
                stack.callback(setattr, self._module, "trainer", None)
                self._module.trainer = SimpleNamespace(**_VALIDATING)
            elif hasattr(self._trainer, "state"):  # Fabric has no stages
                stack.callback(setattr, self._trainer.state, "stage", self._trainer.state.stage)
                self._trainer.validating = True
            yield

    def __call__(self, tensors: Tensors, label: Label | None) -> tuple[Tensors, Label | None]:
        # Twice over, since a hook's `squeeze` would drop the axis of a lone example.
        result, new_label = self._first_of([tensors, tensors], label)
        self._check(tensors)
        return result, new_label if isinstance(label, int) and new_label is not None else label

    def _first_of(self, examples: list[Tensors], label: Label | None) -> tuple[Tensors, Label | None]:
        errors = []
        for items in zip(*(self._layouts(one, label) for one in examples), strict=True):
            try:
                return self._first_row(default_collate(list(items)), len(examples))
            except Exception as error:
                errors.append(error)
        raise self._refusal(f"{type(errors[0]).__name__}: {errors[0]}") from errors[0]

    def _first_row(self, batch: object, size: int) -> tuple[Tensors, Label | None]:
        before, transfer, after = self._hooks.values()
        with torch.enable_grad():
            rows = list_batch(after(transfer(before(batch, 0), self._module.device, 0), 0))
        if rows.total != size:
            raise ValueError(f"{size} examples became {rows.total}")
        inputs, label = split_item(rows.fetch(0), None)
        parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
        if any(getattr(part, "requires_grad", False) for part in parts):
            raise ValueError("the result depends on weights that are trained")
        return as_tensors(inputs), label

    def _layouts(self, tensors: Tensors, label: Label | None) -> list[object]:
        """The source's layout, or else the usual ones: files and bare tensors do not show a loader's."""
        inputs, like = tensors.get(PLAIN, tensors), self.like
        known = [label] if isinstance(label, int) else []
        if isinstance(like, Mapping):
            rest = {key: value for key, value in like.items() if key in _LABELS or isinstance(value, str)}
            rest |= {key: label for key in rest if key in LABEL_KEYS and known}
            keys = [key for key in like if key not in rest]
            named = {keys[0]: inputs} if PLAIN in tensors and len(keys) == 1 else tensors
            return [rest | named, {"label": 0, "labels": 0} | rest | named]
        if has_parts(like) and (len(like) != 2 or is_numeric(like[1])):
            parts = [inputs, *(known if known and len(like) == 2 else like[1:])]
            return [type(like)(*parts) if hasattr(like, "_fields") else parts]
        return [[inputs, *(known or [0])], inputs]

    def _check(self, tensors: Tensors) -> None:
        """Against the first example: its type, and once whether the others in a batch matter."""
        first = self._first = self._first or tensors
        keys = first.keys() & tensors
        if any(first[key].is_floating_point() != tensors[key].is_floating_point() for key in keys):
            raise self._refusal(
                "some examples are integers and others floats, so not all are as the loader's"
            )
        is_alike = {k: v.shape for k, v in first.items()} == {k: v.shape for k, v in tensors.items()}
        if self._is_checked or not is_alike or all(torch.equal(first[key], tensors[key]) for key in first):
            return
        self._is_checked, results = True, []
        for other in (tensors, first):
            with seeded():
                results.append(self._first_of([tensors, other], None)[0])
        if not all(torch.allclose(results[0][key], results[1][key], atol=1e-5) for key in results[0]):
            raise self._refusal("an example's result depends on the rest of its batch")

    def _refusal(self, reason: str) -> CoherenceError:
        return CoherenceError(
            f"Lightning's {self._names} cannot be applied ({reason}). Give the examples as the validation "
            "loader yields them, or measure the network inside the module, on examples that you prepare."
        )


def _is_users(hook: object) -> bool:
    return hook is not None and str(getattr(hook, "__module__", "")).partition(".")[0] not in _LIBRARIES
