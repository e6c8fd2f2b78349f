"""Who competes: which checkpoints each starts from, and how it adapts their mean to the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from safetensors.torch import load_file
from torch import nn

from neural_coherence._export.mean import mean_of
from neural_coherence._shift.alignment import alignment_of

from ..checkpoints.splits import Part
from . import rivals
from .library import examples_of, measurement_of, reference_of
from .rivals import Adapt
from .workspace import Workspace

Pick = Callable[[Workspace], list[int]]
SIZES = (5, 100, 20, 1, 500)
AVERAGED = 3  # a quarter of a run's checkpoints


def align(model: nn.Module, source: Part) -> Adapt:
    """Ours."""
    reference = reference_of(model, source)

    def adapt(target: Part) -> bool:
        with reference.probe.caller.evaluating():
            alignment = alignment_of(reference, examples_of(target, model))
        alignment.apply(model)
        return alignment.diagnosis.shifted

    return adapt


def best(workspace: Workspace) -> list[int]:
    return workspace.ranking[:1]


def best_few(workspace: Workspace) -> list[int]:
    return workspace.ranking[:AVERAGED]


def checked_average(workspace: Workspace) -> list[int]:
    """As `ship`: those of the best few that fit together, if their mean is no worse on the source."""
    if not (few := best_few(workspace)):
        return []
    _, fitting = mean_of(((one, load_file(workspace.checkpoints[one])) for one in few), workspace.network)
    measurement = measurement_of(workspace.network, workspace.splits.validation)

    def accuracy(indices: Sequence[int]) -> float:
        workspace.load(indices)
        return measurement.predict(measurement.compared_source).accuracy

    return list(fitting) if accuracy(fitting) >= accuracy(few[:1]) else few[:1]


@dataclass(frozen=True)
class Contestant:
    prepare: Callable[[nn.Module, Part], Adapt]
    examples: tuple[int, ...]  # the values of n that it is tried at
    start: Pick = best  # the checkpoints whose mean it adapts
    otherwise: Pick = best  # those whose mean it ships when it sees no shift
    is_rival: bool = True


CONTESTANTS = {
    # Under a shift, the aligned average gains nothing over the aligned best checkpoint, and loses more often.
    "ship": Contestant(align, SIZES, otherwise=checked_average, is_rival=False),
    "align": Contestant(align, SIZES, is_rival=False),
    "average": Contestant(rivals.nothing, (5,), start=best_few),
    "batch-norm": Contestant(rivals.batch_norm, (5, 100)),
    "neo": Contestant(rivals.neo, (5, 100)),
    "tent": Contestant(rivals.tent, (5,)),
    "fixed-strength": Contestant(rivals.fixed_strength, (5, 100)),
}
