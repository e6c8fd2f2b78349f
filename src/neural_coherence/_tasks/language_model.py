"""A text is its own label, so the loss on the target can be measured.

An output is [2]: the text's summed loss, and the number of tokens in that sum. No logits are kept.
"""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.task import Task, Weighed

if TYPE_CHECKING:
    from torch import Tensor

TOKENS_AT_ONCE = 256


class LanguageModel(Task):
    metric, labels_itself = "loss", True

    def why_source_decides(self, labelled: bool) -> str | None:
        return None

    def evidence(self, labelled: bool) -> str:
        return "each checkpoint's loss on the target texts"

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> float:
        return float(predicted[:, 0].sum() / max(1, predicted[:, 1].sum()))

    def weigh(self, outputs: np.ndarray, prior: np.ndarray, labels: np.ndarray | None) -> Weighed:
        """The loss takes the source score's place. One count serves all, so that tokenizers may differ."""
        totals, counts = outputs.sum(1, dtype=float).T
        losses = totals / max(1, counts.mean())
        return Weighed(-losses - prior * counts.any(), {"loss": losses})


def summed_losses(logits: "Tensor", ids: "Tensor", counts: "Tensor") -> "Tensor":
    """[example, 2], over the tokens that `counts`. A few at a time, since the logits are many."""
    from torch.nn.functional import cross_entropy

    sums = logits.new_zeros(len(ids), 2).float()
    for row, chosen in enumerate(counts):
        for some in chosen.nonzero()[:, 0].split(TOKENS_AT_ONCE):
            sums[row, 0] += cross_entropy(logits[row, some].float(), ids[row, some].long(), reduction="sum")
    sums[:, 1] = counts.sum(1)
    return sums
