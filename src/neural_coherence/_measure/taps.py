"""Hooks on the surveyed layers: one set of examples in, one reading out."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.calling import Caller, as_rows, logits_of, real_tokens
from neural_coherence._measure.layout import first_tensor
from neural_coherence._measure.moments import Moments
from neural_coherence._measure.reducer import Reducer
from neural_coherence._measure.survey import Survey
from neural_coherence._readers.examples import Examples
from neural_coherence._readers.examples.listing import spread
from neural_coherence._store import Arrays

KEPT_EXAMPLES = 512  # logits and features are kept for a sample of this many examples,
KEPT_WIDTH = 32_768  # if they are no wider than this


class Taps:
    """Reads one set of examples. Use inside `caller.evaluating()`."""

    def __init__(self, caller: Caller, survey: Survey, examples: Examples, role: str, groups: int) -> None:
        self._caller, self._survey, self._examples, self._role = caller, survey, examples, role
        self._groups = groups
        # Rules read these of targets only, which are the examples kept in groups.
        wanted = {"logits": groups and survey.classes, "features": groups}
        self._kept: dict[str, list[Tensor]] = {name: [] for name, is_wanted in wanted.items() if is_wanted}
        self._index = {layer.call: index for index, layer in enumerate(survey.layers)}
        self._calls: dict[nn.Module, int] = {}
        self._rows, self._sample = range(0), np.array(spread(len(examples), KEPT_EXAMPLES))
        self._mask: Tensor | None = None

    def read(self, reducer: Reducer) -> Arrays:
        moments = Moments(reducer, len(self._examples), self._groups)
        tap = partial(self._tap, reducer)
        head = [self._survey.head] if self._survey.head else []
        with ExitStack() as hooks:
            for module in {module for module, _ in (*self._index, *head)}:
                hooks.enter_context(module.register_forward_hook(tap))
            for rows in moments.batches():
                self._run(rows)
        arrays = moments.result()
        for name, batches in self._kept.items():
            # Rows must line up with the examples, which they do not if the width follows the padding.
            is_whole = sum(map(len, batches)) == len(self._sample)
            if is_whole and len({batch.shape[1] for batch in batches}) == 1:
                arrays[name] = torch.cat(batches).cpu().numpy()
                arrays |= {"kept": self._sample} if len(self._sample) < len(self._examples) else {}
        if "logits" in arrays:
            arrays["logits"] = _undo_softmax(arrays["logits"])
        broken = np.flatnonzero(~np.isfinite(arrays["moments"]).all(-1))
        if len(broken) or not all(np.isfinite(array).all() for array in arrays.values()):
            where = f"layer {self._survey.layers[broken[0]].name}" if len(broken) else "the output"
            raise CheckpointError(f"NaN or infinite activations in {where} on the {self._role} examples")
        return arrays

    def _run(self, rows: range) -> None:
        batch = self._caller.place(self._examples.batch(rows))
        self._rows, self._mask, self._calls = rows, real_tokens(batch), {}
        self._keep("logits", logits_of(self._caller(batch, self._role, seed=rows.start), len(rows)))
        for layer in self._survey.layers:
            module, calls_before = layer.call
            if self._calls.get(module, 0) <= calls_before:
                raise self._unsteady(layer.name, "it did not run")

    def _tap(self, reducer: Reducer, module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        call = module, self._calls.get(module, 0)
        self._calls[module] = call[1] + 1
        if call == self._survey.head:
            self._keep("features", self._features(first_tensor(inputs)))
        index = self._index.get(call)
        if index is None:
            return
        layer, tensor = self._survey.layers[index], first_tensor(output)
        if tensor is None or tensor.shape[layer.layout.batch_axis] % len(self._rows):
            raise self._unsteady(layer.name, "its output no longer follows the batch")
        try:
            reducer.add(index, layer.layout.flatten(tensor, len(self._rows), self._mask))
        except CoherenceError as error:
            raise self._unsteady(layer.name, str(error)) from None

    def _features(self, entering: Tensor | None) -> Tensor | None:
        mask = self._mask
        if entering is not None and mask is not None and entering.shape[:-1] == mask.shape:
            return (entering.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return as_rows(entering, len(self._rows))

    def _keep(self, name: str, values: Tensor | None) -> None:
        if name in self._kept and values is not None and values.shape[1] <= KEPT_WIDTH:
            rows = self._sample[slice(*self._sample.searchsorted([self._rows.start, self._rows.stop]))]
            self._kept[name].append(values[rows - self._rows.start].float())

    def _unsteady(self, name: str, what: str) -> CoherenceError:
        return CoherenceError(
            f"Layer {name} cannot be followed on the {self._role} examples: {what}. Leave it out with "
            "exclude, or, for padded sequences, give an 'attention_mask'."
        )


def _undo_softmax(scores: np.ndarray) -> np.ndarray:
    are_probabilities = scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=0.01)
    return np.log(np.maximum(scores, 1e-30)) if are_probabilities else scores
