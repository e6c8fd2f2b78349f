"""One target of one study: what each rule picks from each draw of its examples, and what that is worth."""

from collections import Counter
from functools import cache, cached_property

import numpy as np

import neural_coherence as nc

from .plan import DRAWS, EXAMPLES, SHARES
from .tasks import POOL
from .workspace import Workspace

# The library's rules: whether each takes the brief trainings, and its method.
METHODS = {
    "auto": (False, "auto"),
    "cosine": (False, "cosine"),
    "nearest": (True, "nearest"),
    "paper": (True, "paper"),
    "pearson": (True, "pearson"),
}
RULES = ("auto", "cosine", "nearest", "both", "largest", "source-val", "random")
TOURNAMENTS = ("paper", "pearson")
BOTH = 0.3  # the weight of `nearest`'s scores when they are added to `auto`'s
NOISE = "noise"  # a target of every study

_encoded: dict[object, nc.DatasetSearch] = {}


def encoded(workspace: Workspace) -> nc.DatasetSearch:
    """Every dataset is a candidate and a target, so that a draw costs no forward pass."""
    study = workspace.study
    if (key := (study.datasets, study.cut and study.seed)) not in _encoded:
        data = {name: workspace.data(name) for name in study.datasets}
        candidates = {name: one.train.raw or one.train.images for name, one in data.items()}
        targets = {name: one.raw_pool or one.pool for name, one in data.items()}
        noise = workspace.noise()
        _encoded[key] = nc.DatasetSearch(
            candidates, targets=targets | {NOISE: noise.raw or noise.images}, log=None
        )
    return _encoded[key]


@cache
def trained(workspace: Workspace) -> nc.DatasetSearch:
    data = {name: workspace.data(name) for name in workspace.study.datasets}
    return nc.DatasetSearch(
        workspace.trial,
        {name: one.train.images for name, one in data.items()},
        targets={name: one.pool for name, one in data.items()} | {NOISE: workspace.noise().images},
        store=workspace.folder / "trials",
        groups=POOL,
        log=None,
    )


class Contest:
    def __init__(self, workspace: Workspace, target: str) -> None:
        self.workspace, self.target = workspace, target
        self.names = [name for name in workspace.study.datasets if name != target]
        self.truth = {name: workspace.truth({name: 1}, target) for name in self.names}
        self._selections: dict[str, list[nc.DatasetSelection]] = {}

    @cached_property
    def draws(self) -> list[list[int]]:
        generator, pool = (
            np.random.default_rng(self.workspace.study.seed),
            self.workspace.data(self.target).pool,
        )
        return [generator.permutation(len(pool))[:EXAMPLES].tolist() for _ in range(DRAWS)]

    def accuracies(self, rule: str) -> np.ndarray:
        """Target accuracy after full training on each draw's pick."""
        return np.array([self.truth[name] for name in self.picks(rule)])

    def regrets(self, rule: str) -> np.ndarray:
        return max(self.truth.values()) - self.accuracies(rule)

    def picks(self, rule: str) -> list[str]:
        match rule:
            case "oracle":
                return [max(self.names, key=self.truth.__getitem__)]
            case "random":
                return self.names
            case "largest":  # each of them, where they tie
                sizes = {name: len(self.workspace.data(name).train) for name in self.names}
                return [name for name, size in sizes.items() if size == max(sizes.values())]
            case "source-val":
                scores = {name: self.workspace.truth({name: 1}, name) for name in self.names}
                return [name for name, score in scores.items() if score == max(scores.values())]
            case "both":
                return list(map(_by_both, self.selections("auto"), self.selections("nearest")))
            case _:
                return [pick.name for pick in self.selections(rule)]

    def selections(self, rule: str) -> list[nc.DatasetSelection]:
        if rule not in self._selections:
            self._selections[rule] = [self.select(rule, self.target, draw, self.names) for draw in self.draws]
        return self._selections[rule]

    def select(self, rule: str, target: str, draw: list[int], names: list[str]) -> nc.DatasetSelection:
        trains, method = METHODS[rule]
        search = (trained if trains else encoded)(self.workspace)
        return search.select(method, target=target, examples=draw, among=names)

    def line(self, rule: str) -> tuple[np.ndarray, np.ndarray]:
        """For a rule's usual first and second: its estimates of the first one's share, and the
        accuracy after full trainings at the shares 0, 1/4, 1/2, 3/4 and 1."""
        picks = self.selections(rule)
        pair = Counter(pick.ranking[:2] for pick in picks).most_common(1)[0][0]
        estimates = [pick.mixture[pair[0]] for pick in picks if pick.ranking[:2] == pair]
        return np.array(estimates), self.along(*pair)

    def along(self, first: str, second: str) -> np.ndarray:
        mixed = [self.workspace.truth({first: share, second: 1 - share}, self.target) for share in SHARES]
        return np.array([self.truth[second], *mixed, self.truth[first]])


def _by_both(*picks: nc.DatasetSelection) -> str:
    ours, theirs = (pick.scores for pick in picks)
    return max(ours, key=lambda name: ours[name] + BOTH * theirs[name])
