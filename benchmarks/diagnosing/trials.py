"""Diagnoses one run's model on many draws. Each pool passes through it once, and a draw is some rows."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import neural_coherence as nc
from neural_coherence._probe.measurement import KEPT_EXAMPLES
from neural_coherence._results.diagnosis import Diagnosis, as_arrays
from neural_coherence._results.entries import Entry, ExampleInfo, Header
from neural_coherence._results.trajectories import TARGET
from neural_coherence._shift.diagnosing import TARGET_EXAMPLES, diagnosis_of
from neural_coherence._tasks.arrays import softmax

from ..checkpoints.plan import Run, Target
from ..checkpoints.splits import Part
from ..data import Catalog
from ..shipping import scoring
from ..shipping.draws import DOGS, MIXES
from ..shipping.library import examples_of, observed, reference_of
from ..shipping.plan import IMAGENET
from ..shipping.trials import accuracies_of
from ..shipping.workspace import Workspace

DRAWS = {5: 20, 20: 10, 100: 3, 2000: 2}  # by n; four times as many with no shift
REPEATING = 2000  # larger than any pool, so its rows repeat; only the pick is judged at this n
SHIFTED_POOLS = {"scratch": 500, "fine-tune": 120, "published": 100}
CLEAN_POOLS = {"scratch": 500, "fine-tune": 300, "published": 200}


@dataclass(frozen=True)
class Trial:
    """One draw. Accuracies are in per cent, costs and gains in points."""

    run: Run
    target: Target
    mix: str
    n: int
    truth: float  # of source validation's checkpoint, on the target's test set
    cost: float  # what the shift costs that checkpoint
    shifted: bool
    interval: tuple[float, float]
    estimates: dict[str, float]  # ours and the baselines'
    gain: float | None  # of `auto`'s pick; a published model has no other checkpoint


def pick(logits: np.ndarray, source_scores: list[float], diagnosis: Diagnosis) -> int:
    """`auto`, from [checkpoint, example, class]. For a classifier it reads no moments, so those are blank."""
    blank = {"source/moments": np.empty((0, 4)), "target:target/moments": np.array([[0.0, 0, 1, 0]])}
    entries = [
        Entry(step, None, score, blank | {"target:target/logits": one} | as_arrays({TARGET: diagnosis}))
        for step, (one, score) in enumerate(zip(logits, source_scores, strict=True))
    ]
    header = Header(["blank"], ExampleInfo(None), {TARGET: ExampleInfo(logits.shape[1])})
    return nc.select_checkpoint(nc.Trajectories.from_entries(header, entries)).index


def examine(run: Run, catalog: Catalog, folder: Path) -> list[Trial]:
    workspace, targets = Workspace(run, catalog, folder), {target.name: target for target in run.targets}
    rows = workspace.kept("diagnoses", lambda: list(_trials(workspace)))
    return [Trial(run, targets[name], *values) for name, *values in rows]


def _trials(workspace: Workspace) -> Iterator[tuple]:
    run, splits, best = workspace.run, workspace.splits, workspace.ranking[:1]
    truths, model = accuracies_of(workspace, best), workspace.load(best)
    reference = reference_of(model, splits.validation)
    baselines = _baselines(
        reference.source.logits, reference.labels, reference.accuracy, run.source == IMAGENET
    )
    for target in run.targets:
        pool = splits.pool(target)[
            : (CLEAN_POOLS if target.kind == "no-shift" else SHIFTED_POOLS)[run.family]
        ]
        with reference.probe.caller.evaluating():
            reading = reference.read(examples_of(pool, workspace.load(best)))
        gain, truth = _gains(workspace, target, pool), truths[target.name]
        cost = truths[Target("no-shift", run.source).name] - truth
        for mix, rows in _draws(run, target, pool.labels.numpy()):
            found = diagnosis_of(reference, observed(reading, rows[:TARGET_EXAMPLES]))
            estimates = (
                {} if len(rows) == REPEATING else {"ours": found.score} | baselines(reading.logits[rows])
            )
            estimates = {name: 100 * float(value) for name, value in estimates.items()}
            interval = [100 * end for end in found.interval]
            gained = gain(rows[:KEPT_EXAMPLES], found) if best else None
            yield target.name, mix, len(rows), truth, cost, found.shifted, interval, estimates, gained


def _draws(run: Run, target: Target, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each draw's mix and rows. None where the pool is too small."""
    random = np.random.default_rng(zlib.crc32(f"{run.name} {target.name}".encode()))
    for n, count in DRAWS.items():
        if n == REPEATING and run.family != "scratch":
            continue
        for mix, share in [*MIXES.items()] * count * (4 if target.kind == "no-shift" else 1):
            rows = random.permutation(len(labels))
            same = np.isin(labels[rows], DOGS if target.dataset == IMAGENET else labels[rows[0]]) & (
                share > 0
            )
            parts = [(rows[same], round(share * n)), (rows[~same], n - round(share * n))]
            if n == REPEATING or all(len(part) >= wanted for part, wanted in parts):
                yield mix, random.permutation(np.concatenate([np.resize(*part) for part in parts]))


def _gains(workspace: Workspace, target: Target, pool: Part) -> Callable[[np.ndarray, Diagnosis], float]:
    """The gain of a draw's pick. Only the checkpoints that are picked are scored."""
    logits = np.array([scoring.logits(workspace.load([i]), pool).numpy() for i in sorted(workspace.ranking)])
    test = cache(lambda: workspace.splits.test(target))
    accuracy = cache(lambda index: scoring.accuracy(workspace.load([index]), test(), target.dataset))

    def gain(rows: np.ndarray, found: Diagnosis) -> float:
        return accuracy(pick(logits[:, rows], workspace.source_scores, found)) - accuracy(
            workspace.ranking[0]
        )

    return gain


def _baselines(logits: np.ndarray, labels: np.ndarray, accuracy: float, is_uniform: bool) -> Callable:
    """Published estimates, at the temperature that fits the source's labels best.

    ATC is Garg et al. 2022. COT is Lu et al. 2023, rescaled so that groups of n source examples give the
    source's accuracy. `is_uniform` is for a source with too few examples to count its classes' shares.
    """
    count, classes = logits.shape
    logits = logits.astype(float)
    sharpness = max(
        np.geomspace(0.1, 10, 93), key=lambda one: np.log(softmax(one * logits)[range(count), labels]).sum()
    )
    source = softmax(sharpness * logits)
    threshold = np.quantile(source.max(1), 1 - accuracy)
    shares = np.full(classes, 1 / classes) if is_uniform else np.bincount(labels, minlength=classes) / count

    @cache
    def on_source(n: int) -> float:
        random = np.random.default_rng(0)
        return np.mean([_transport(source[random.permutation(count)[:n]], shares) for _ in range(1000 // n)])

    def estimates(target: np.ndarray) -> dict[str, float]:
        predictions = softmax(sharpness * target.astype(float))
        return {
            "the source's accuracy": accuracy,
            "mean confidence": predictions.max(1).mean(),
            "ATC": (predictions.max(1) > threshold).mean(),
            "rescaled COT": min(1, accuracy * _transport(predictions, shares) / on_source(len(target))),
        }

    return estimates


def _transport(predictions: np.ndarray, shares: np.ndarray) -> float:
    """The mean probability of the labels that fit best and have these shares, by Sinkhorn's iteration."""
    kernel, columns = np.exp(predictions / 0.02), np.ones(len(shares))
    for _ in range(100):
        rows = 1 / len(kernel) / (kernel @ columns)
        columns = shares / (rows @ kernel)
    return rows @ (kernel * predictions) @ columns
