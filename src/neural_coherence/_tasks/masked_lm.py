"""Hidden tokens are predicted from the rest. A text gets the same masks at every checkpoint, in any batch."""

from typing import TYPE_CHECKING

import numpy as np

from neural_coherence._tasks.language_model import LanguageModel, summed_losses
from neural_coherence._tasks.response import Response

if TYPE_CHECKING:
    from torch import Tensor

FOLDS = 7  # one is hidden in a pass: about the 15% of training
MASKED_TEXTS = 70  # few texts get a pass for every fold, and many get one pass


class MaskedLM(LanguageModel):
    name = "masked-lm"

    def extract(self, response: Response) -> "Tensor":
        text = response.text
        assert text is not None and text.mask_id is not None
        # A collator's own masks are undone by its labels.
        ids = text.ids if text.labels is None else text.ids.where(text.labels < 0, text.labels)
        folds = ids.new_full(ids.shape, FOLDS)
        for row, tokens, is_content in zip(folds, ids, text.is_content & (ids != text.mask_id), strict=True):
            content = tokens[is_content].tolist()
            row[is_content] = row.new_tensor(np.random.default_rng(content).permutation(len(content)) % FOLDS)
        hidden = [folds == fold for fold in range(min(FOLDS, max(1, MASKED_TEXTS // text.count)))]
        first, *others = (
            summed_losses(text.logits_of(ids.masked_fill(one, text.mask_id)), ids, one) for one in hidden
        )
        return sum(others, first)
