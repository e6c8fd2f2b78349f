"""Each token is predicted from those before it."""

from typing import TYPE_CHECKING

from neural_coherence._tasks.language_model import LanguageModel, summed_losses
from neural_coherence._tasks.response import Response

if TYPE_CHECKING:
    from torch import Tensor


class CausalLM(LanguageModel):
    name = "causal-lm"

    def extract(self, response: Response) -> "Tensor":
        text = response.text
        assert text is not None
        counts = text.is_content[:, 1:] & (text.is_content.cumsum(1) > 0)[:, :-1]
        if (labels := text.labels) is not None:
            # They leave out a prompt. transformers has each token as its own label, and other code the next.
            are_own = ((labels == text.ids) | (labels < 0)).all()
            counts &= (labels[:, 1:] if are_own else labels[:, :-1]) >= 0
        # A tuned prompt adds logits in front.
        return summed_losses(response.output[:, -text.ids.shape[1] : -1], text.ids[:, 1:], counts)
