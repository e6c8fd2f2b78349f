"""What a model really scores, in per cent. Every contestant is scored in bfloat16, on the same examples."""

import torch
from torch import Tensor, nn

from ..checkpoints.networks import call
from ..checkpoints.splits import Part

# Dog, elephant, guitar, horse and house among ImageNet's classes.
PACS_CLASSES = (range(151, 269), (101, 385, 386), (402, 546), (339, 603), (425, 449, 497, 649, 660, 698))


@torch.no_grad()
def logits(model: nn.Module, part: Part) -> Tensor:
    is_large = isinstance(part.inputs, Tensor) and part.inputs.shape[-1] > 64
    batch = 4 if is_large else 50  # so that activations stay in the processor's cache
    with torch.autocast("cpu", torch.bfloat16):
        found = [call(model, part[start : start + batch].inputs) for start in range(0, len(part), batch)]
    return torch.cat(found).float()


def accuracy(model: nn.Module, part: Part, dataset: str) -> float:
    scores = logits(model, part)
    if dataset.startswith("pacs") and scores.shape[1] == 1000:
        scores = torch.stack([scores[:, list(group)].amax(1) for group in PACS_CLASSES], 1)
    return 100 * (scores.argmax(1) == part.labels).sum().item() / len(part)
