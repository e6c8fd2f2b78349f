"""What a model made of a batch, with all that a task may need to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # selecting from a stored result does without torch
    from torch import Tensor

IGNORED = -100  # the label of a position that does not count, as in torch


@dataclass(frozen=True)
class Text:
    """The tokens of a language model's batch, each [example, token]."""

    ids: "Tensor"
    is_content: "Tensor"  # neither padding nor, for a masked model, a special token
    labels: "Tensor | None"  # the examples' own, if they have one for each token
    mask_id: int | None
    logits_of: Callable[["Tensor"], "Tensor"]  # runs the model again, on other ids
    count: int  # of the examples in the whole pass


@dataclass(frozen=True)
class Response:
    output: "Tensor"  # [example, ...]
    mask: "Tensor | None" = None  # [example, token]: true unless it is padding
    is_squashed: bool = False  # the model ends in a sigmoid
    text: Text | None = None

    @property
    def logits(self) -> "Tensor":
        return self.output.float().logit(1e-7) if self.is_squashed else self.output.float()
