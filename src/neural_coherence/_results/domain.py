"""What one set of examples did to the model, over training.

Shapes, here and in the rules: T checkpoints, L layers, n examples, and the 4 moments of Eq. 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neural_coherence._display.text import counted
from neural_coherence._errors import CoherenceError
from neural_coherence._results.entries import Arrays, ExampleInfo

MOMENTS = ("m1", "m2", "m3", "m4")
RECORDED = ("moments", "logits", "features", "group_sums", "group_gram")  # anew at each checkpoint


@dataclass(frozen=True, eq=False)
class Domain:
    moments: np.ndarray  # [T, L, 4]
    count: int | None = None  # n; unknown for moments from elsewhere
    labels: np.ndarray | None = None  # [n, ...]
    labels_are_outputs: bool = False  # they have the form of the task's predictions; else they number classes
    logits: np.ndarray | None = None  # [T, k, ...]: the task's outputs, which for a classifier are logits
    features: np.ndarray | None = None  # [T, k, width]: what enters the last linear layer
    kept: np.ndarray | None = None  # [k]: the examples that those two are of, unless they are the first k
    # Example i is in group i mod G. With up to G examples, each is its own group.
    group_sums: np.ndarray | None = None  # [T, L, G, 4]: sums of m1, m3, m4 and the sketch's energy
    group_gram: np.ndarray | None = None  # [T, L, G, G]: products of the groups' summed sketches

    @classmethod
    def of(cls, columns: Arrays, key: str, examples: ExampleInfo) -> "Domain":
        """From readings that are stacked over the checkpoints, of which this set's are under `key`."""
        own = {name: columns[f"{key}/{name}"] for name in RECORDED if f"{key}/{name}" in columns}
        kept = columns[f"{key}/kept"][0] if f"{key}/kept" in columns else None
        labels = None if examples.labels is None else np.array(examples.labels)
        return cls(own.pop("moments"), examples.count, labels, examples.labels_are_outputs, kept=kept, **own)

    @property
    def info(self) -> ExampleInfo:
        labels = None if self.labels is None else self.labels.tolist()
        return ExampleInfo(self.count, labels, self.labels_are_outputs)

    @property
    def groups(self) -> int:
        return 0 if self.group_sums is None else int(self.group_sums.shape[2])

    @property
    def kept_rows(self) -> np.ndarray:
        """[k]: the examples that have logits or features."""
        outputs = self.features if self.logits is None else self.logits
        return np.arange(0 if outputs is None else outputs.shape[1]) if self.kept is None else self.kept

    @property
    def kept_labels(self) -> np.ndarray | None:
        return None if self.labels is None else self.labels[self.kept_rows]

    @property
    def kept_classes(self) -> np.ndarray | None:
        """Those labels, if each is one class."""
        return self.kept_labels if self.labels is not None and self.labels.ndim == 1 else None

    @property
    def size(self) -> str:
        """How many examples these are, in words."""
        if self.count is None:
            return "moments of an unknown number of examples"
        return counted(self.count, "example" if self.labels is None else "labelled example")

    def moments_at(self, count: int | None) -> np.ndarray:
        """The moments of `count` such examples, averaged over every way to choose them.

        Only m2 depends on the count: it is the mean product of two different examples, plus a 1/n
        share of their variance. Comparing sets of unlike size would show a divergence that is not there.
        """
        if count is None or self.count is None or self.count in (1, count):
            return self.moments
        moments = self.moments.copy()
        variance = (moments[..., 2] - moments[..., 1]) / (1 - 1 / self.count)
        moments[..., 1] = moments[..., 2] - variance * (1 - 1 / count)
        return moments

    def at(self, checkpoints: slice) -> "Domain":
        recorded = (name for name in RECORDED if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name)[checkpoints] for name in recorded})

    def subset(self, groups: Sequence[int]) -> "Domain":
        return next(self.subsets([groups]))

    def subsets(self, choices: Sequence[Sequence[int]]) -> Iterator["Domain"]:
        """As if only these groups had been measured, for each choice of groups.

        m1, m3 and m4 are exact. So is m2 in layers of up to 1,024 features; in wider ones, the subset's
        share of the variance is estimated from that many.
        """
        if self.group_sums is None or self.group_gram is None or self.count is None:
            raise CoherenceError("These moments were not recorded by example, so they have no subsets.")
        is_chosen = np.array([self._mask(groups) for groups in choices])
        # One matrix product serves all choices, and reads these large arrays once.
        sums = np.tensordot(np.einsum("cg,ij->cigj", is_chosen, np.eye(4)), self.group_sums, ((2, 3), (2, 3)))
        pairs = (is_chosen[:, :, None] & is_chosen[:, None]).astype(self.group_gram.dtype)
        grams = np.tensordot(pairs, self.group_gram, ((1, 2), (2, 3)))
        rows = (np.flatnonzero(mask[np.arange(self.count) % self.groups]) for mask in is_chosen)
        return map(self._of_rows, rows, sums, grams)

    def _mask(self, groups: Sequence[int]) -> np.ndarray:
        mask = np.isin(np.arange(self.groups), chosen := np.asarray(groups, dtype=int))
        if not 0 < mask.sum() == len(chosen):
            raise CoherenceError(f"A subset lists distinct groups from 0 to {self.groups - 1}, not {groups}.")
        return mask

    def _of_rows(self, rows: np.ndarray, sums: np.ndarray, gram: np.ndarray) -> "Domain":
        m1, m3, m4, energy = sums / len(rows)
        variance = (energy - gram / len(rows) ** 2) * self._sketch_scale if len(rows) > 1 else 0
        is_chosen = np.isin(self.kept_rows, rows)
        return replace(
            self,
            moments=np.stack([m1, np.clip(m3 - variance, 0, m3), m3, m4], -1),
            count=len(rows),
            labels=None if self.labels is None else self.labels[rows],
            logits=None if self.logits is None else self.logits[:, is_chosen],
            features=None if self.features is None else self.features[:, is_chosen],
            kept=None if self.kept is None else np.searchsorted(rows, self.kept[is_chosen]),
            group_sums=None,
            group_gram=None,
        )

    @cached_property
    def _sketch_scale(self) -> np.ndarray:
        """[T, L]: turns a variance in the sketch into one in the layer. Exact for the whole set."""
        assert self.group_sums is not None and self.group_gram is not None and self.count is not None
        energy = self.group_sums[..., 3].sum(2) / self.count
        sketched = energy - self.group_gram.sum((2, 3), dtype=float) / self.count**2
        exact = self.moments[..., 2] - self.moments[..., 1]
        scale: np.ndarray = np.divide(exact, sketched, out=np.zeros_like(exact), where=sketched > 0)
        return scale
