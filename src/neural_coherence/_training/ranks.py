"""The processes of a distributed training, acting as one. Without any, a group of one."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed, nn

from neural_coherence._errors import CoherenceError

T = TypeVar("T")

TIMEOUT = timedelta(minutes=30)


class Ranks:
    """Every rank must make the same calls in the same order."""

    def __init__(self, model: nn.Module, together: bool) -> None:
        """Under FSDP2 they always work `together`, since a forward pass waits for every rank."""
        if any(hasattr(one, "ds_id") or hasattr(one, "_fsdp_flattened") for one in model.parameters()):
            raise CoherenceError(
                "FSDP1 and DeepSpeed ZeRO-3 are not supported. Use FSDP2 (fully_shard) or DDP."
            )
        fsdp = sys.modules.get("torch.distributed.fsdp")  # not loaded: not in use
        self.sharded: list[Any] = [
            one for one in model.modules() if fsdp and isinstance(one, fsdp.FSDPModule)
        ]
        self.leads = True
        self._group: Any = None
        if (together or self.sharded) and distributed.is_available() and distributed.is_initialized():
            self.leads = distributed.get_rank() == 0
            # A group of our own: a rank that stays away cannot pair our messages with gradients.
            with _answered():
                self._group = distributed.new_group(backend="gloo", timeout=TIMEOUT)

    def share(self, value: T) -> T:
        """The leader's `value`."""
        box = [value]
        if self._group is not None:
            with _answered():
                distributed.broadcast_object_list(box, src=0, group=self._group)
        return box[0]

    def lead(self, work: Callable[[], T]) -> T:
        """The leader alone does `work`. All get its result, or all raise: none is left waiting."""
        result: Any = None
        try:
            result = work() if self.leads else None
        except Exception as error:
            self.share((None, str(error)))
            raise
        shared: T
        shared, failure = self.share((result, None))
        if failure is not None:
            raise CoherenceError(failure)
        return shared

    def evaluate(self, work: Callable[[], T]) -> T:
        """As `lead`, for `work` that runs the model, in which all take part if it is sharded."""
        with self.resharding():
            return self.share(work()) if self.sharded else self.lead(work)

    @contextmanager
    def resharding(self) -> Iterator[None]:
        """With no backward pass to come, FSDP2 leaves gathered copies where an optimiser expects shards."""
        try:
            yield
        finally:
            for module in self.sharded:
                module.reshard()

    def agree(self, value: object) -> bool:
        """Whether all ranks hold the same `value`."""
        if self._group is None:
            return True
        values: list[object] = [None] * distributed.get_world_size()
        distributed.all_gather_object(values, value, group=self._group)
        return all(one == value for one in values)

    def warn(self, message: str) -> None:
        """Once, however many ranks there are."""
        if self.leads:
            warnings.warn(f"neural-coherence: {message}", RuntimeWarning, stacklevel=2)

    @contextmanager
    def forgiving(self, consequence: str) -> Iterator[None]:
        """Nothing that goes wrong in here is worth the training."""
        try:
            yield
        except Exception as error:
            self.warn(f"{consequence}: {error}")


@contextmanager
def _answered() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise CoherenceError(
            "Another rank did not answer. Make the Recorder and call it on every rank, or on one alone with "
            f"distributed=False. ({error})"
        ) from error
