"""The memory in which the next checkpoint waits while this one computes."""

import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import OutOfMemoryError, Tensor

from neural_coherence._checkpoints.files import fresh_bytes

SMALL_BLOCK = 128 << 10  # the C library keeps smaller ones by itself
HEADROOM = 3  # a second copy goes to the GPU only if this many would fit, so that batches keep their room


class Staging:
    """Fresh pages cost more than reading into them does, so each block is used again once it is let go."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[Tensor]] = defaultdict(list)

    def allocate(self, size: int) -> Tensor:
        """So many bytes."""
        if size < SMALL_BLOCK:
            return fresh_bytes(size)
        free = self._free[size]
        block = free.pop() if free else fresh_bytes(size)
        lent: np.ndarray = block.numpy()  # lives exactly as long as any tensor that is made from it
        weakref.finalize(lent, free.append, block)
        return torch.from_numpy(lent)

    def forward(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Bring them as near to the model as there is room for."""
        return tensors

    def wait(self) -> None:
        """Until the model has taken its weights, so that their memory can be let go."""


class CudaStaging(Staging):
    """Pinned memory, which torch itself uses again, and a stream that copies beside the forward pass."""

    def __init__(self, device: torch.device, weight_bytes: int) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._has_room = torch.cuda.mem_get_info(device)[0] > HEADROOM * weight_bytes

    def allocate(self, size: int) -> Tensor:
        with torch.cuda.device(self._device):  # a new thread would otherwise open a context on GPU 0
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def forward(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if self._has_room:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream), suppress(OutOfMemoryError):
                tensors = {key: one.to(self._device, non_blocking=True) for key, one in tensors.items()}
            self._stream.synchronize()
        return tensors

    def wait(self) -> None:
        torch.cuda.current_stream(self._device).synchronize()
