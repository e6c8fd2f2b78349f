"""Lets contestants adapt one run's model to each draw, and scores what they make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch

from ..checkpoints.plan import Run, Target
from ..data import Catalog
from . import scoring
from .contestants import CONTESTANTS, Contestant, best
from .draws import draws
from .workspace import Workspace


@dataclass(frozen=True)
class Trial:
    """One contestant on one draw. Gains and costs are in points of accuracy."""

    run: Run
    contestant: str
    n: int
    target: Target
    mix: str
    gain: float  # over source validation's checkpoint
    cost: float  # what the shift costs that checkpoint
    shifted: bool | None  # the contestant's own verdict


def examine(
    run: Run, names: Sequence[str], sizes: Sequence[int], catalog: Catalog, folder: Path
) -> list[Trial]:
    """The trials of these contestants at these n, from the cache where it has them."""
    workspace = Workspace(run, catalog, folder)
    baseline = accuracies_of(workspace, best(workspace))
    targets = {target.name: target for target in run.targets}
    clean = baseline[Target("no-shift", run.source).name]
    trials = []
    for name in names:
        contestant = CONTESTANTS[name]
        start, otherwise = (
            workspace.kept(f"start.{pick.__name__}", partial(pick, workspace))
            for pick in (contestant.start, contestant.otherwise)
        )
        unshifted = accuracies_of(workspace, otherwise)
        play = cache(partial(_player, workspace, contestant, start))
        for n in (n for n in sizes if n in contestant.examples):
            # Contestants that adapt the same weights in the same way share their results.
            key = f"trials.{contestant.prepare.__name__}.{_label(start)}.{n}"
            for target, mix, accuracy, shifted in workspace.kept(key, lambda: list(play()(n))):  # noqa: B023
                gain = (unshifted[target] if shifted is False else accuracy) - baseline[target]
                cost = clean - baseline[target]
                trials.append(Trial(run, name, n, targets[target], mix, gain, cost, shifted))
    return trials


def _player(
    workspace: Workspace, contestant: Contestant, start: list[int]
) -> Callable[[int], Iterator[tuple]]:
    unchanged = accuracies_of(workspace, start)
    model, splits = workspace.load(start), workspace.splits
    original = {key: value.clone() for key, value in model.state_dict().items()}
    adapt = contestant.prepare(model, splits.validation)

    def play(n: int) -> Iterator[tuple]:
        for target in workspace.run.targets:
            pool, test = splits.pool(target), cache(partial(splits.test, target))
            for mix, rows in draws(workspace.run, target, pool.labels, n, contestant.is_rival):
                shifted = adapt(pool[rows])
                accuracy = unchanged[target.name]
                if not all(torch.equal(value, original[key]) for key, value in model.state_dict().items()):
                    accuracy = scoring.accuracy(model, test(), target.dataset)
                    model.load_state_dict(original)
                yield target.name, mix, accuracy, shifted

    return play


def accuracies_of(workspace: Workspace, start: list[int]) -> dict[str, float]:
    """Each target's accuracy under the mean of these checkpoints."""

    def score() -> dict[str, float]:
        model, test = workspace.load(start), workspace.splits.test
        return {one.name: scoring.accuracy(model, test(one), one.dataset) for one in workspace.run.targets}

    return workspace.kept(f"accuracies.{_label(start)}", score)


def _label(start: list[int]) -> str:
    return "+".join(map(str, sorted(start))) or "published"
