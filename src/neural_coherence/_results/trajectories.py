"""The measurements of one run (Eq. 2): all that a rule sees."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_hexdigest

from neural_coherence._display.table import Table
from neural_coherence._display.text import as_html, one_line
from neural_coherence._errors import CoherenceError
from neural_coherence._results.diagnosis import DIAGNOSIS, Diagnosis, as_arrays, diagnoses_in
from neural_coherence._results.domain import MOMENTS, RECORDED, Domain
from neural_coherence._results.entries import SCORES, Arrays, Entry, ExampleInfo, Header
from neural_coherence._results.remote_store import readable, store_at
from neural_coherence._results.stamps import has_changed
from neural_coherence._results.store import home_of, opened
from neural_coherence._settings import AnyPath

SOURCE, TARGET, WEIGHTS = "source", "target", "weights_digest"
COMPUTED = " on the source examples"  # ends the name of a source score that no log gave
GONE = "it has been deleted or moved since it was measured"


def target_key(name: str) -> str:
    return f"{TARGET}:{name}"


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories:
    """Each layer's four moments at each checkpoint, on the source and on one or more targets.

    Made by `measure`, `Recorder`, `load` or `Trajectories.from_moments`.
    """

    steps: np.ndarray  # [T], increasing
    paths: tuple[str | None, ...]
    source_score: np.ndarray | None  # [T], NaN where a checkpoint has none
    source_domain: Domain
    target_domains: Mapping[str, Domain]
    header: Header
    digests: tuple[str | None, ...]  # of the weights that a sweep read
    stamps: tuple[str | None, ...]  # of their files
    diagnoses: Mapping[int, Mapping[str, Diagnosis]] = field(default_factory=dict)  # by step, then by target

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(self.header.layers)

    @property
    def targets(self) -> tuple[str, ...]:
        """The targets' names. `run[name]` is the run with that target alone."""
        return tuple(self.target_domains)

    @property
    def higher_is_better(self) -> bool:
        return self.header.higher_is_better

    @property
    def target_domain(self) -> Domain:
        if len(self.target_domains) > 1:
            raise CoherenceError(f"This run has several targets. Choose one: run[name], for {self.targets}.")
        return next(iter(self.target_domains.values()))

    @property
    def target(self) -> np.ndarray:
        """[checkpoint, layer, 4]"""
        return self.target_domain.moments

    @property
    def diagnosis(self) -> Diagnosis | None:
        """Of the target, at source validation's pick. None where the inputs allowed none."""
        _ = self.target_domain
        return self.diagnoses.get(int(self.steps[self.source_best]), {}).get(self.targets[0])

    @property
    def has_source(self) -> bool:
        """False after a sweep with `only_for` that left out the source's moments."""
        return bool(self.source_domain.moments.size)

    @cached_property
    def source(self) -> np.ndarray:
        """[checkpoint, layer, 4], for as many source examples as the target has."""
        if not self.has_source:
            raise CoherenceError("This sweep left out the source's moments. Measure again without only_for.")
        return self.source_domain.moments_at(self.target_domain.count)

    @cached_property
    def oriented_score(self) -> np.ndarray:
        """[T]: the source score, turned so that higher is better. With no score, later is better.

        A checkpoint without a score takes one from its neighbours; outside their range, the worst.
        """
        if self.source_score is None:
            return self.steps.astype(float)
        known = np.isfinite(self.source_score)
        values = self.source_score[known] * (1 if self.higher_is_better else -1)
        oriented_score: np.ndarray = np.interp(
            self.steps, self.steps[known], values, values.min(), values.min()
        )
        return oriented_score

    @cached_property
    def source_best(self) -> int:
        """The index that source validation picks: the paper's t*_valid."""
        unscored = False if self.source_score is None else ~np.isfinite(self.source_score)
        return int(np.where(unscored, -np.inf, self.oriented_score).argmax())

    @property
    def home(self) -> str:
        """The folder or hub repository of its checkpoints or, without any, a digest of its first reading."""
        path = next(filter(None, self.paths[::-1]), None)
        return home_of(path) if path else xxh3_64_hexdigest(self.source_domain.moments[0].tobytes())

    def stale(self) -> dict[int, str]:
        """The swept checkpoints whose files are no longer those that were measured, by index, and why."""
        reasons = {}
        for index, (path, digest, stamp) in enumerate(
            zip(self.paths, self.digests, self.stamps, strict=True)
        ):
            if path and digest and "://" not in path:
                if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises in a folder that we may not read)
                    reasons[index] = GONE
                elif stamp and has_changed(path, stamp):
                    reasons[index] = "it has been overwritten since it was measured"
        return reasons

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, name: str) -> "Trajectories":
        if name not in self.target_domains:
            raise CoherenceError(f"There is no target {name!r}. This run has: {', '.join(self.targets)}.")
        return replace(self, target_domains={name: self.target_domains[name]})

    def __repr__(self) -> str:
        return (
            f"Trajectories({len(self)} checkpoints, steps {self.steps[0]} to {self.steps[-1]}, "
            f"{len(self.layers)} layers, targets: {one_line(', '.join(self.targets))})"
        )

    def _repr_html_(self) -> str:
        best = self.source_best
        score = "none"
        if self.source_score is not None:
            score = f"{self.header.metric or 'best'} {self.source_score[best]:.4g} at step {self.steps[best]}"
        return as_html(
            [
                ("Checkpoints", f"{len(self)}, steps {self.steps[0]} to {self.steps[-1]}"),
                ("Layers", f"{len(self.layers)}, {self.layers[0]} to {self.layers[-1]}"),
                ("Source score", score),
                ("Source", self.source_domain.size if self.has_source else "not measured"),
                *(("Target", f"{name}: {one.size}") for name, one in self.target_domains.items()),
                *(("Note", note) for note in self.header.notes),
            ]
        )

    def to_table(self) -> Table:
        """A row for each target, domain, checkpoint and layer, with the four moments of Eq. 1.

        The source is listed under each target, since its m2 is for as many examples as that target has.
        """
        domains = (SOURCE, TARGET) if self.has_source else (TARGET,)
        moments = np.array([[getattr(self[name], domain) for domain in domains] for name in self.targets])
        axes = {"target": self.targets, "domain": domains, "step": self.steps.tolist(), "layer": self.layers}
        keys = zip(*itertools.product(*axes.values()), strict=True)
        values = moments.reshape(-1, len(MOMENTS)).T.tolist()
        return Table(zip((*axes, *MOMENTS), (*map(list, keys), *values), strict=True))

    def subset(self, examples: Sequence[int]) -> "Trajectories":
        """The run as if only these target examples had been measured. See `Domain.subsets`."""
        subset = self.target_domain.subset(examples)
        return replace(self, target_domains={self.targets[0]: subset}, diagnoses={})

    def until(self, index: int) -> "Trajectories":
        """The run as it stood when the checkpoint at `index` was its last."""
        kept = slice(range(len(self))[index] + 1)
        return replace(
            self,
            steps=self.steps[kept],
            paths=self.paths[kept],
            digests=self.digests[kept],
            stamps=self.stamps[kept],
            source_score=None if self.source_score is None else _if_any(self.source_score[kept]),
            source_domain=self.source_domain.at(kept),
            target_domains={name: domain.at(kept) for name, domain in self.target_domains.items()},
        )

    def save(self, path: AnyPath) -> None:
        """Write one file that `load` and `ncoh select` read. It replaces only a result of the same run."""
        domains = {SOURCE: self.source_domain} | {target_key(k): d for k, d in self.target_domains.items()}
        columns = {f"{key}/{name}": getattr(one, name) for key, one in domains.items() for name in RECORDED}
        shared = {f"{key}/kept": one.kept for key, one in domains.items() if one.kept is not None}
        entries = []
        for index, (step, digest) in enumerate(zip(self.steps.tolist(), self.digests, strict=True)):
            arrays = shared | {name: column[index] for name, column in columns.items() if column is not None}
            arrays |= {WEIGHTS: np.frombuffer(bytes.fromhex(digest), np.uint8)} if digest else {}
            arrays |= as_arrays({k: v for k, v in self.diagnoses.get(step, {}).items() if k in self.targets})
            score = None if self.source_score is None else float(self.source_score[index])
            entries.append(Entry(step, self.paths[index], score, arrays, stamp=self.stamps[index]))
        known = {_identity(entry.arrays) for entry in entries}
        targets = {name: domain.info for name, domain in self.target_domains.items()}
        with closing(store_at(path)) as store:
            store.check_same_run(self.paths, lambda arrays: _identity(arrays) in known)
            store.write(replace(self.header, targets=targets), entries)

    @classmethod
    def from_entries(
        cls, header: Header, entries: Iterable[Entry], most: int | None = None
    ) -> "Trajectories":
        """Stack single checkpoints' readings. Given the `most` that may come, each is let go at once."""
        if most is None:
            most = len(entries := list(entries))
        listed: list[Entry] = []
        columns: Arrays = {}
        diagnoses = {}
        for entry in entries:
            if found := diagnoses_in(entry.arrays):
                diagnoses[entry.step] = found
            if not listed:
                numbers = {name: one for name, one in entry.arrays.items() if not name.startswith(DIAGNOSIS)}
                columns = {name: np.empty((most, *one.shape), one.dtype) for name, one in numbers.items()}
            shapes = {name: one.shape for name, one in entry.arrays.items()}
            columns = {
                name: column for name, column in columns.items() if shapes.get(name) == column.shape[1:]
            }
            for name, column in columns.items():
                column[len(listed)] = entry.arrays[name]
            listed.append(replace(entry, arrays={}))
        columns = {name: column[: len(listed)] for name, column in columns.items()}
        scores = np.array([entry.score for entry in listed], dtype=float)
        if not np.isfinite(scores).any() and (
            own := next((name for name in SCORES if name in columns), None)
        ):
            scores = columns[own]
            header = replace(header, higher_is_better=SCORES[own], metric=own + COMPUTED)
        digests = (row.tobytes().hex() for row in columns.get(WEIGHTS, ()))
        return cls(
            steps=np.array([entry.step for entry in listed]),
            paths=tuple(entry.path for entry in listed),
            source_score=_if_any(scores),
            source_domain=Domain.of(columns, SOURCE, header.source),
            target_domains={k: Domain.of(columns, target_key(k), one) for k, one in header.targets.items()},
            header=header,
            digests=tuple(digests) or (None,) * len(listed),
            stamps=tuple(entry.stamp for entry in listed),
            diagnoses=diagnoses,
        )

    @classmethod
    def from_moments(
        cls,
        *,
        steps: ArrayLike,
        source: ArrayLike,
        target: ArrayLike | Mapping[str, ArrayLike],
        source_score: ArrayLike | None = None,
        higher_is_better: bool = True,
        layers: Sequence[str] | None = None,
        paths: Sequence[AnyPath] | None = None,
        source_count: int | None = None,
        target_count: int | None = None,
    ) -> "Trajectories":
        """Moments computed elsewhere, each [checkpoint, layer, 4] with the layers in execution order.

        Source and target must be of like sample size. If they are not, pass both counts.
        """
        times = _numbers("steps", steps)
        if times.ndim != 1 or not len(times) or (np.diff(times) <= 0).any() or (times % 1 != 0).any():
            raise CoherenceError("steps must be a list of whole numbers that increase, one a checkpoint.")
        ours = _numbers("source", source)
        if ours.ndim != 3 or ours.shape[::2] != (len(times), 4) or not ours.size:
            raise CoherenceError(f"source must have shape [{len(times)}, layers, 4], not {list(ours.shape)}.")
        named = target if isinstance(target, Mapping) else {TARGET: target}
        theirs = {name: _numbers("target", moments, ours.shape) for name, moments in named.items()}
        scores = None if source_score is None else _numbers("source_score", source_score, times.shape, True)
        names = [f"layer {index}" for index in range(ours.shape[1])] if layers is None else list(layers)
        files = [None] * len(times) if paths is None else [str(path) for path in paths]
        if len(names) != ours.shape[1] or len(files) != len(times):
            raise CoherenceError(f"Expected {ours.shape[1]} layer names and {len(times)} paths.")
        targets = dict.fromkeys(theirs, ExampleInfo(target_count))
        return cls(
            steps=times.astype(np.int64),
            paths=tuple(files),
            source_score=None if scores is None else _if_any(scores),
            source_domain=Domain(ours, source_count),
            target_domains={name: Domain(moments, target_count) for name, moments in theirs.items()},
            header=Header(names, ExampleInfo(source_count), targets, bool(higher_is_better)),
            digests=(None,) * len(times),
            stamps=(None,) * len(times),
        )


def load(path: AnyPath) -> Trajectories:
    """Read a stored result, also while it is being written.

    Args:
        path: A file from `ncoh measure`, `store=`, `Trajectories.save` or a recorder's folder.

    Returns:
        The measurements. Reading them needs neither the model nor torch.

    Raises:
        StoreError: The file is missing, damaged or of a newer format.

    Example:
        >>> print(nc.select_checkpoint(nc.load("exp1.ncoh")))
    """
    with opened(readable(path)) as result:
        return Trajectories.from_entries(*result)


def _identity(reading: Arrays) -> bytes:
    """Of one checkpoint: its weights' digest or, in a recording, what they made of the source."""
    return reading.get(WEIGHTS, reading[f"{SOURCE}/moments"]).tobytes()


def _if_any(scores: np.ndarray) -> np.ndarray | None:
    return scores if np.isfinite(scores).any() else None


def _numbers(
    name: str, given: object, shape: tuple[int, ...] | None = None, gaps: bool = False
) -> np.ndarray:
    try:
        values = np.asarray(given).astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CoherenceError(f"{name} must be an array of numbers: {error}") from error
    if shape is not None and values.shape != shape:
        raise CoherenceError(f"{name} must have shape {list(shape)}, not {list(values.shape)}.")
    if not gaps and not np.isfinite(values).all():
        where = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise CoherenceError(f"{name} is NaN or infinite at index {where}. Leave that checkpoint out.")
    return values
