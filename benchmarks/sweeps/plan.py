"""The sweeps, split by source dataset. Rules are tuned on development sweeps only."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..checkpoints.plan import CONVNEXT, FINE_TUNE_RATES, MINILM_3, MOBILENET, RESNET, VIT, Run, Target
from ..shipping import plan as shipping

RUNS = 6
# By source: the networks that are compared, or the one whose learning rate and schedule are.
NETWORKS = {
    "development": {
        "pacs_photo": (VIT, MOBILENET, CONVNEXT),
        "pacs_cartoon": (RESNET, VIT, CONVNEXT),
        "eurosat": (VIT, MOBILENET),
        "mnist": ("resnet_group", "vit", MOBILENET, VIT),
    },
    "test": {
        "aerial_rsscn7": (),
        "aerial_resisc": (),
        "cifar40": (),
        "pacs_sketch": ("resnet", "convnext", "resnet_group", MOBILENET, VIT, CONVNEXT),
    },
}
SETTINGS = {
    "development": {"pacs_art": CONVNEXT, "mnist_m": "resnet"},
    "test": {"stl10": MOBILENET, "usps": "convnext", "flowers5": "resnet", "amazon_books": MINILM_3},
}
RATES = (0.3, 1, 3)  # times the network's usual one


@dataclass(frozen=True)
class Sweep:
    source: str
    runs: tuple[Run, ...]
    targets: tuple[Target, ...]


def sweeps(split: str) -> list[Sweep]:
    corruptions, seeds = itertools.cycle(shipping.IMAGE_CORRUPTIONS[split]), itertools.count(100)
    found = [_networks(split, source, seeds) for source in NETWORKS[split]]
    found += [_settings(split, source, seeds) for source in SETTINGS[split]]
    return [Sweep(runs[0].source, runs, _targets(runs[0], corruptions)) for runs in found]


def _networks(split: str, source: str, seeds: Iterator[int]) -> tuple[Run, ...]:
    """Those of the shipping benchmark come first, since they may be trained already."""
    known = [run for run in shipping.runs(split) if run.source == source]
    more = [_run(split, source, network, "cosine", next(seeds)) for network in NETWORKS[split][source]]
    return (*known, *more)[-RUNS:]


def _settings(split: str, source: str, seeds: Iterator[int]) -> tuple[Run, ...]:
    network, grid = SETTINGS[split][source], itertools.product(RATES, ("cosine", "flat"))
    return tuple(_run(split, source, network, schedule, next(seeds), rate) for rate, schedule in grid)


def _run(split: str, source: str, network: str, schedule: str, seed: int, scale: float = 1) -> Run:
    rate = FINE_TUNE_RATES.get(network, 1e-3 if network.startswith("vit") else 3e-3)
    run = Run(split, "scratch", source, network, "adamw", schedule, scale * rate, seed, 600, checkpoints=6)
    run = replace(run, sizes=shipping.SIZES)
    if network in FINE_TUNE_RATES:
        batch, size = (16, 48) if run.is_text else (32, 64)
        return replace(run, family="fine-tune", steps=120, batch=batch, size=size)
    return run


def _targets(run: Run, corruptions: Iterator[str]) -> tuple[Target, ...]:
    related = next((group for group in shipping.RELATED if run.source in group), ())
    others = [name for name in related if name != run.source][-3:]
    kinds = [] if run.is_text else itertools.islice(corruptions, 3 if others else 5)
    return (
        Target("no-shift", run.source),
        *(Target("natural", name) for name in others),
        *(Target("corruption", run.source, kind) for kind in kinds),
    )
