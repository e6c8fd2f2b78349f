"""How a batch is given to a model."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Batch
from neural_coherence._examples.batches import describe, map_tensors
from neural_coherence._examples.items import IDS, MASK
from neural_coherence._surroundings import kept_modes, seeded, set_modes

Forward = Callable[[Any, Any], object]

NAMES_FOR_IDS = ("x", "ids", "idx", "input", "src", "text", "tokens", "token_ids")  # in hand-written models


class DeviceMemoryError(CoherenceError, torch.OutOfMemoryError):
    """A batch does not fit. Where a smaller one gives the same numbers, the probe tries that."""


@dataclass(frozen=True)
class Caller:
    """Calls the model on its own device, the same way every time."""

    model: nn.Module
    forward: Forward
    channels_last: bool = False
    autocast: bool = False  # to bfloat16; without it the model runs in its own precision

    @property
    def device(self) -> torch.device:
        return next((tensor.device for tensor in self.model.parameters()), torch.device("cpu"))

    @property
    def dtype(self) -> torch.dtype:
        return next((p.dtype for p in self.model.parameters() if p.is_floating_point()), torch.float32)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def place(self, batch: Batch) -> Batch:
        device, dtype = self.device, self.dtype

        def placed(tensor: Tensor) -> Tensor:
            tensor = tensor.to(device, dtype if tensor.is_floating_point() else None)
            is_images = self.channels_last and tensor.ndim == 4
            return tensor.contiguous(memory_format=torch.channels_last) if is_images else tensor

        return map_tensors(batch, placed)

    def __call__(self, batch: Batch, role: str, seed: int = 0) -> object:
        """Only inside `evaluating`, which restores the generators that this seeds."""
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if (device := self.device).type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        try:
            # Without its cache, which would hold half the model's size again.
            with torch.autocast(device.type, torch.bfloat16, self.autocast, cache_enabled=False):
                return self.forward(self.model, batch)
        except CoherenceError:
            raise
        except Exception as error:
            # Apple's MPS raises a plain RuntimeError.
            if isinstance(error, torch.OutOfMemoryError) or "backend out of memory" in str(error):
                raise DeviceMemoryError(
                    f"{device} has no memory for {role} examples of shape {describe(batch)}. Use another "
                    "device, or smaller or fewer examples."
                ) from error
            raise CoherenceError(
                f"The model failed on {role} examples of shape {describe(batch)}: "
                f"{type(error).__name__}: {error}\nCheck their shape and preprocessing, or, if the model "
                "is called in an unusual way, pass forward=lambda model, batch: ..."
            ) from error

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode, with every hook able to fire. Flags and generators are restored afterwards."""
        device = self.device
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            seeded(),
            torch.inference_mode(False),  # or tensors that a model caches would break its next backward pass
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            ExitStack() as stack,
        ):
            if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it is slow
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            # The fused attention path skips the submodules and hands out nested tensors.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            set_modes(self.model, dict.fromkeys(stack.enter_context(kept_modes(self.model)), False))
            yield


def unwrapped(model: object) -> nn.Module:
    """The network inside torch.compile and the data-parallel wrappers, which would wait for other ranks."""
    if not isinstance(model, nn.Module):
        raise CoherenceError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


def usual_forward(model: nn.Module, batch: Batch) -> object:
    network = _network_of(model)
    arguments, inputs = _arguments(network, batch)
    config: Any = getattr(network, "config", None)
    if getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" not in inputs:
        # There is no answer to decode, so the decoder is measured on its first step.
        start = getattr(config, "decoder_start_token_id", None) or 0
        some = batch if isinstance(batch, Tensor) else next(iter(batch.values()))
        if "Classification" not in type(network).__name__:
            inputs["decoder_input_ids"] = torch.full((len(some), 1), start, device=some.device)
    is_classifier = "SequenceClassification" in type(network).__name__
    if is_classifier and IDS in inputs and getattr(config, "pad_token_id", 0) is None:
        return _with_a_padding_id(network, inputs)
    return network(*arguments, **inputs)


def _with_a_padding_id(network: Any, inputs: dict[str, Tensor]) -> object:
    """A causal classifier finds each text's end by that id, and takes no batch without one."""
    ids = inputs[IDS]
    is_real = inputs.get(MASK, torch.ones_like(ids)) != 0
    unused = min(set(range(ids.numel() + 1)) - set(ids[is_real].tolist()))
    network.config.pad_token_id = unused
    try:
        return network(**inputs | {IDS: ids.masked_fill(~is_real, unused)})
    finally:
        network.config.pad_token_id = None


def _arguments(network: nn.Module, batch: Batch) -> tuple[tuple[Batch, ...], dict[str, Tensor]]:
    """What goes in by position, and what by name."""
    if isinstance(batch, Tensor):
        return (batch,), {}
    parameters = inspect.signature(network.forward).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    # A dataset's bookkeeping columns are left out.
    named = {key: value for key, value in batch.items() if takes_all or key in parameters}
    first = next(iter(parameters), None)
    if IDS in batch and first in NAMES_FOR_IDS and first not in batch and IDS not in parameters:
        return (batch[IDS],), {key: value for key, value in named.items() if key != IDS}
    return () if named else (batch,), named


def _network_of(model: nn.Module) -> nn.Module:
    """A LightningModule need not have a forward; then its one trainable part is the network."""
    inherited = getattr(model.forward, "__module__", None) or ""
    if inherited == nn.Module.__module__ or inherited.startswith(("lightning.", "pytorch_lightning.")):
        parts = [child for child in model.children() if next(child.parameters(), None) is not None]
        if len(parts) == 1:
            return parts[0]
    return model
