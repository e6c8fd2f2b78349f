"""Runs examples through a model, for the collectors that it is given."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from neural_coherence._errors import CheckpointError
from neural_coherence._examples.batches import real_tokens
from neural_coherence._examples.frozen import Examples
from neural_coherence._models.acceleration import with_channels_last, with_precision
from neural_coherence._models.batching import suitable_batch_size
from neural_coherence._models.calling import Caller, unwrapped, usual_forward
from neural_coherence._models.layers import Call, find_layers, is_chosen
from neural_coherence._probe.collectors import Collector
from neural_coherence._results.entries import Arrays
from neural_coherence._settings import Precision, ProbeSettings


class Probe:
    """Finds the model's layers on a few `examples`. The model is left as it was found."""

    def __init__(self, model: nn.Module, examples: Examples, settings: ProbeSettings) -> None:
        self.model = unwrapped(model)
        self.caller = Caller(self.model, settings.forward or usual_forward)
        with self.caller.evaluating():
            if settings.precision:
                self.caller = with_channels_last(self.caller, examples.batch([0, 1]))
            # Before any rounding, which would hide whether padding reaches the real tokens.
            self.layer_map = find_layers(self.caller, examples, settings.include, settings.exclude)
        self.includes = partial(is_chosen, include=settings.include, exclude=settings.exclude)
        self.fixed_batch_size = 1 if self.layer_map.unbatchable else settings.batch_size
        self.batch_size = self.fixed_batch_size or 1
        self.halves_batches = True  # when the device runs out of memory

    def tune(self, sets: Sequence[Examples], precision: Precision) -> Precision:
        """Choose the precision and the batch size for where the model is now. Never returns "auto"."""
        plain = replace(self.caller, autocast=False)
        with plain.evaluating():
            self.caller = with_precision(plain, sets[0].batch([0, 1]), precision)
        self.batch_size = self.fixed_batch_size or suitable_batch_size(self.caller, self.layer_map, sets)
        return "bfloat16" if self.caller.autocast else "float32"

    def run(self, examples: Examples, role: str, *collectors: Collector) -> Arrays:
        """What the collectors make of one pass. Call it inside `caller.evaluating()`."""
        while True:
            try:
                return self._run(examples, role, collectors, self.batch_size)
            except torch.OutOfMemoryError:
                if not self.halves_batches or self.batch_size == 1:
                    raise
                self.batch_size //= 2

    def run_together(self, examples: Examples, role: str, *collectors: Collector) -> Arrays:
        """As `run`, in one batch."""
        return self._run(examples, role, collectors, len(examples))

    def _run(self, examples: Examples, role: str, collectors: Sequence[Collector], size: int) -> Arrays:
        watchers: dict[Call, list[Collector]] = {}
        for collector in collectors:
            collector.start(len(examples), min(size, len(examples)), role)
            for call in collector.calls:
                watchers.setdefault(call, []).append(collector)
        calls: dict[nn.Module, int] = {}

        def hook(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
            calls[module] = (before := calls.get(module, 0)) + 1
            for collector in watchers.get((module, before), ()):
                collector.see((module, before), inputs, output)

        with ExitStack() as hooks:
            for module in {module for module, _ in watchers}:
                hooks.enter_context(module.register_forward_hook(hook))
            for start in range(0, len(examples), size):
                rows = range(start, min(start + size, len(examples)))
                batch = self.caller.place(examples.batch(rows))
                calls.clear()
                for collector in collectors:
                    collector.begin(rows, real_tokens(batch))
                returned = self.caller(batch, role, seed=start)
                for collector in collectors:
                    collector.end(returned)
        arrays = {name: array for collector in collectors for name, array in collector.result().items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise CheckpointError(f"NaN or infinite activations in the output on the {role} examples")
        return arrays
