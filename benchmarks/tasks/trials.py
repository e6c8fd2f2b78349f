"""Let the rules pick, over many draws of the target examples, and look up what each pick is worth."""

from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np

import neural_coherence as nc
from neural_coherence._tasks import TASKS

from .plan import TRIED, Run
from .workspace import Workspace

DRAWS = 40


@dataclass(frozen=True)
class Scenario:
    """One run and one target. Scores are turned so that higher is better."""

    run: Run
    target: str
    truth: np.ndarray  # of each checkpoint
    usual: int  # source validation's pick
    picks: dict[tuple[str, int], list[int]]  # of each draw, by the contestant and the number of examples

    def gain(self, contestant: str, count: int) -> float:
        return float(self.truth[self.picks[contestant, count]].mean() - self.truth[self.usual])

    @property
    def regret(self) -> float:
        """Source validation's."""
        return float(self.truth.max() - self.truth[self.usual])


def scenarios(workspace: Workspace) -> list[Scenario]:
    run, found = workspace.run, []
    # A rule that lost is no default, and is still reported.
    weights = dict(zip(("weight", "labelled_weight"), TRIED.get(run.task, (0, 0)), strict=True))
    with patch.multiple(type(TASKS[run.task]), **weights):
        for target in run.targets:
            pool, picks = workspace.trajectories[target], {}
            assert pool.header.task == run.task
            for count in workspace.problem.counts:
                for draw in draws(pool, count):
                    for contestant, index in _picks(draw).items():
                        picks.setdefault((contestant, count), []).append(index)
            truth = np.array(workspace.truth[target]) * (1 if pool.higher_is_better else -1)
            found.append(Scenario(run, target, truth, pool.source_best, picks))
    return found


def draws(pool: nc.Trajectories, count: int) -> list[nc.Trajectories]:
    size, chance = pool.target_domain.groups, np.random.default_rng(0)
    chosen = [chance.permutation(size)[:count] for _ in range(DRAWS if count < size else 1)]
    name = pool.targets[0]
    return [replace(pool, target_domains={name: one}) for one in pool.target_domain.subsets(chosen)]


def _picks(draw: nc.Trajectories) -> dict[str, int]:
    target, task = draw.target_domain, TASKS[draw.header.task]
    bare = replace(target, labels=None, labels_are_outputs=False)
    picks = {"unlabeled": nc.select_checkpoint(replace(draw, target_domains={"target": bare})).index}
    if task.name == "embedding":
        picks["`retention`"] = nc.select_checkpoint(draw, "retention").index
    if target.labels is not None:
        picks["labelled"] = nc.select_checkpoint(draw).index
    if (
        target.labels_are_outputs
    ):  # what a user would do with labels: score them, and settle ties by the source
        scores = [task.score(task.predict(one), target.labels) for one in target.logits]
        picks["score on the labels"] = int(np.lexsort((draw.oriented_score, scores))[-1])
    return picks
