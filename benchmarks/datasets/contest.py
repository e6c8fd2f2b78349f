"""One target of one study: what each rule picks from each draw of its examples, and what that is worth."""

from collections import Counter
from functools import cached_property

import numpy as np

import neural_coherence as nc

from .features import nearest_by_features
from .learners import build
from .plan import DRAWS, EXAMPLES, SHARES
from .tasks import POOL
from .workspace import Workspace

METHODS = ("auto", "paper", "pearson")
RULES = ("oracle", *METHODS, "untrained", "features", "source-val", "random")


class Contest:
    def __init__(self, workspace: Workspace, target: str) -> None:
        self.workspace, self.target = workspace, target
        self.names = [name for name in workspace.study.datasets if name != target]
        self.truth = {name: workspace.truth({name: 1}, target) for name in self.names}
        generator = np.random.default_rng(workspace.study.seed)
        self.draws = [generator.permutation(POOL)[:EXAMPLES].tolist() for _ in range(DRAWS)]
        self._selections: dict[str, list[nc.DatasetSelection]] = {}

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
            case "source-val":
                return [max(self.names, key=lambda name: self.workspace.truth({name: 1}, name))]
            case "features":
                return nearest_by_features(self.workspace, self.names, self.target, self.draws)
            case _:
                return [pick.name for pick in self.selections(rule)]

    def selections(self, rule: str) -> list[nc.DatasetSelection]:
        if rule not in self._selections:
            search, method = (self._untrained, "auto") if rule == "untrained" else (self._search, rule)
            self._selections[rule] = [search.select(method, examples=draw) for draw in self.draws]
        return self._selections[rule]

    def trainings(self, rule: str) -> int:
        """The brief trainings that one pick takes."""
        return self._search.trainings(rule) if rule in METHODS else 0

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """For the default's usual first and second: its estimates of the first one's share, and the
        accuracy after full trainings at the shares 0, 1/4, 1/2, 3/4 and 1."""
        picks = self.selections("auto")
        pair = Counter(pick.ranking[:2] for pick in picks).most_common(1)[0][0]
        estimates = [pick.mixture[pair[0]] for pick in picks if pick.ranking[:2] == pair]
        return np.array(estimates), self.along(*pair)

    def along(self, first: str, second: str) -> np.ndarray:
        mixed = [self.workspace.truth({first: share, second: 1 - share}, self.target) for share in SHARES]
        return np.array([self.truth[second], *mixed, self.truth[first]])

    @cached_property
    def _search(self) -> nc.DatasetSearch:
        return nc.DatasetSearch(
            self.workspace.trial, store=self.workspace.folder / "trials", **self._examples
        )

    @cached_property
    def _untrained(self) -> nc.DatasetSearch:
        """The default rule on a network that has learnt nothing: what do the trainings add?"""
        model = build("prototypes", self.workspace.study.seed)
        return nc.DatasetSearch(dict.fromkeys(self.names, model), **self._examples)

    @property
    def _examples(self) -> dict[str, object]:
        """The pool is measured example by example, so that a draw from it costs no forward pass."""
        candidates = {name: self.workspace.data(name).train.images for name in self.names}
        pool = self.workspace.data(self.target).pool
        return {"candidates": candidates, "target": pool, "groups": POOL, "log": None}
