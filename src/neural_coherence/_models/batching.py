"""How many examples go through the model at once."""

import math
from collections.abc import Sequence

from torch import nn

from neural_coherence._examples import Examples
from neural_coherence._examples.batches import real_tokens
from neural_coherence._models.calling import Caller
from neural_coherence._models.layers import LayerMap

MAX_BATCH = 128
# Values in the widest layer. A CPU is fastest on batches that its cache holds, until the weights are so
# many that reading them once more for each batch costs more.
CPU_VALUES, WEIGHTS_A_VALUE = 1 << 22, 24
ACCELERATOR_VALUES = 1 << 27
INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)  # they keep the examples apart


def suitable_batch_size(caller: Caller, layer_map: LayerMap, sets: Sequence[Examples]) -> int:
    values = layer_map.largest
    if (probed := real_tokens(sets[0].batch([0, len(sets[0]) - 1]))) is not None:
        masks = (real_tokens(one.batch([row])) for one in sets for row in range(len(one)))
        values *= math.ceil(max(mask.shape[1] for mask in masks if mask is not None) / probed.shape[1])
    budget = ACCELERATOR_VALUES
    if caller.device.type == "cpu":
        weights = caller.parameters * (1 + caller.autocast)  # autocast rounds them anew for each batch
        budget = min(max(CPU_VALUES, weights // WEIGHTS_A_VALUE), budget)
    return max(1, min(budget // values, MAX_BATCH))


def uses_batch_statistics(model: nn.Module) -> bool:
    """Even in eval mode, as few-shot learners often do."""
    norms = (module for module in model.modules() if not isinstance(module, INSTANCE_NORMS))
    return any(getattr(norm, "running_mean", False) is None for norm in norms)
