"""How many examples go through the model at once."""

import math
from collections.abc import Sequence

from torch import nn

from neural_coherence._measure.calling import Caller, real_tokens
from neural_coherence._measure.survey import Survey
from neural_coherence._readers.examples import Examples

MAX_BATCH = 128
# Values in the widest layer. A CPU is fastest on batches that its cache holds, until the weights are so
# many that reading them once more for each batch costs more.
CPU_VALUES, WEIGHTS_A_VALUE = 1 << 22, 24
ACCELERATOR_VALUES = 1 << 27


def suitable_batch_size(caller: Caller, survey: Survey, source: Examples, others: Sequence[Examples]) -> int:
    values = survey.largest
    if (probed := real_tokens(source.batch([0, len(source) - 1]))) is not None:
        masks = (real_tokens(one.batch([row])) for one in (source, *others) for row in range(len(one)))
        values *= math.ceil(max(mask.shape[1] for mask in masks if mask is not None) / probed.shape[1])
    budget = ACCELERATOR_VALUES
    if caller.device.type == "cpu":
        weights = caller.parameters * (1 + caller.autocast)  # autocast rounds them anew for each batch
        budget = min(max(CPU_VALUES, weights // WEIGHTS_A_VALUE), budget)
    return max(1, min(budget // values, MAX_BATCH))


def uses_batch_statistics(model: nn.Module) -> bool:
    """Even in eval mode, as few-shot learners often do."""
    norms = (module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm))
    return any(norm.running_mean is None for norm in norms)
