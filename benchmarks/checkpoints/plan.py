"""Which runs the benchmark trains, and which targets each is judged on.

Runs are split into development and test by source dataset. Rules are tuned on development runs only.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .corruptions import CORRUPTIONS

Flaw = Literal["none", "noisy labels", "watermark"]  # in the source, for a long run to overfit

SHARED_LABELS = (
    ("cifar10", "stl10"),
    ("mnist", "usps", "mnist_m"),
    ("pacs_photo", "pacs_art", "pacs_cartoon", "pacs_sketch"),
    ("amazon_books", "amazon_dvd", "amazon_electronics", "amazon_kitchen", "sst2", "imdb"),
)
PROBE_TARGETS = ("eurosat", "food10", "flowers5", "dtd10", "cifar10", "mnist_m", "pacs_sketch", "gtsrb")

SCRATCH_SOURCES = {
    "development": ("cifar10", "mnist", "pacs_photo", "pacs_cartoon", "eurosat"),
    "test": ("stl10", "mnist_m", "usps", "pacs_art", "pacs_sketch", "flowers5"),
}
RESNET, CONVNEXT = "resnet18.a1_in1k", "convnext_atto.d2_in1k"
VIT, MOBILENET = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "mobilenetv3_small_100.lamb_in1k"
MINILM_3 = "sentence-transformers/paraphrase-MiniLM-L3-v2"
MINILM_6 = "sentence-transformers/all-MiniLM-L6-v2"
FINE_TUNES = {
    "development": (
        ("pacs_photo", RESNET),
        ("amazon_books", MINILM_3),
        ("pacs_cartoon", VIT),
        ("mnist", CONVNEXT),
        ("sst2", MINILM_3),
        ("cifar10", VIT),
        ("pacs_photo", CONVNEXT),
        ("pacs_cartoon", MOBILENET),
        ("amazon_dvd", MINILM_3),
    ),
    "test": (
        ("pacs_art", RESNET),
        ("amazon_kitchen", MINILM_3),
        ("pacs_sketch", CONVNEXT),
        ("usps", VIT),
        ("imdb", MINILM_3),
        ("stl10", CONVNEXT),
        ("pacs_art", VIT),
        ("mnist_m", MOBILENET),
        ("amazon_electronics", MINILM_6),
    ),
}
FINE_TUNE_RATES = {RESNET: 1e-3, CONVNEXT: 2e-4, VIT: 2e-4, MOBILENET: 1e-3, MINILM_3: 1e-4, MINILM_6: 1e-4}
TINY_RESNET = "test_resnet.r160_in1k"  # pretrained on ImageNet, and cheap enough to fine-tune for long
LONG_RECIPES = {
    "resnet": ("sgd", 0.05),
    "convnext": ("adamw", 3e-3),
    "vit": ("adamw", 1e-3),
    TINY_RESNET: ("adamw", 1e-3),
}
LONG_RUNS: dict[str, tuple[tuple[str, str, str, Flaw], ...]] = {
    "development": (
        ("cifar10", "resnet", "cosine", "none"),
        ("cifar10", "convnext", "cosine", "noisy labels"),
        ("pacs_cartoon", TINY_RESNET, "cosine", "none"),
        ("mnist", "resnet", "flat", "noisy labels"),
        ("cifar10", "resnet", "cosine", "watermark"),
    ),
    "test": (
        ("stl10", "resnet", "cosine", "watermark"),
        ("pacs_art", "convnext", "cosine", "none"),
        ("mnist_m", "resnet", "step", "noisy labels"),
        ("flowers5", "resnet", "flat", "watermark"),
        ("usps", "vit", "cosine", "noisy labels"),
        ("pacs_sketch", "resnet", "cosine", "none"),
        ("pacs_art", "resnet", "step", "watermark"),
        ("mnist_m", "convnext", "flat", "none"),
    ),
}
FEW_SHOT_SOURCES = {"development": ("mini_imagenet", "quickdraw"), "test": ("omniglot", "gtsrb")}
MORE_FEW_SHOT_SOURCES = {"development": "eurosat", "test": "cifar40"}
FEW_SHOT_LEARNERS = ("prototypes", "maml")
FEW_SHOT_TARGETS = ("mini_imagenet", "quickdraw", "omniglot", "gtsrb", "dtd10")


@dataclass(frozen=True)
class Target:
    kind: str  # "natural", "corruption", "probe", "few-shot" or "no-shift"
    dataset: str
    corruption: str | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}.{self.corruption or self.dataset}"

    @property
    def head(self) -> Literal["reuse", "new"]:
        return "new" if self.kind in ("probe", "few-shot") else "reuse"


@dataclass(frozen=True)
class Sizes:
    """How many rows of a dataset serve each purpose. No two purposes share a row."""

    test: int = 400
    validation: int = 400
    pool: int = 64  # the examples that a selector may be shown
    large_pool: int = 500  # the same, in a dataset that is not the run's source
    probe: int = 300
    train: int = 4000


@dataclass(frozen=True)
class Run:
    split: str
    family: str  # "scratch", "fine-tune" or "few-shot"
    source: str
    network: str
    optimiser: str
    schedule: str
    rate: float
    seed: int
    steps: int = 700
    batch: int = 64
    checkpoints: int = 20
    size: int = 32  # pixels a side, or tokens
    targets: tuple[Target, ...] = ()
    sizes: Sizes = Sizes()
    flaw: Flaw = "none"

    @property
    def name(self) -> str:
        network = self.network.split("/")[-1].split(".")[0]
        return f"{self.source}-{network}-{self.optimiser}-{self.schedule}-{self.seed}"

    @property
    def is_text(self) -> bool:
        return self.network in (MINILM_3, MINILM_6)


def standard() -> list[Run]:
    seeds = itertools.count()
    runs = []
    for split in ("development", "test"):
        runs += [_with_targets(run, corruptions=2, probes=2) for run in _from_scratch(split, seeds)]
        runs += [_with_targets(run, corruptions=1, probes=1) for run in _fine_tunes(split, seeds)]
    for split, sources in FEW_SHOT_SOURCES.items():
        runs += _few_shot(split, sources, seeds)
    return runs


def short() -> list[Run]:
    """The standard runs that the long ones are ten times as long as."""
    return [run for run in standard() if run.family == "scratch"]


def long() -> list[Run]:
    """Ten times the standard steps, on so few examples that they make the paper's 300 epochs."""
    seeds, runs = itertools.count(100), []
    for split, rows in LONG_RUNS.items():
        for source, network, schedule, flaw in rows:
            family, batch, size = ("fine-tune", 16, 48) if network == TINY_RESNET else ("scratch", 32, 32)
            optimiser, rate = LONG_RECIPES[network]
            run = Run(split, family, source, network, optimiser, schedule, rate, next(seeds), 7000, batch)
            sizes = Sizes(train=750 * batch // 32)
            run = replace(run, checkpoints=100, size=size, sizes=sizes, flaw=flaw)
            targets = _with_targets(run, corruptions=2, probes=2).targets
            unmarked = (Target("natural", source),) * (flaw == "watermark")
            runs.append(replace(run, targets=targets + unmarked))
    return runs


def few_shot() -> list[Run]:
    """The standard few-shot runs, a third source in each split, and all of them again from another seed."""
    seeds, runs = itertools.count(200), [run for run in standard() if run.family == "few-shot"]
    for split, source in MORE_FEW_SHOT_SOURCES.items():
        runs += _few_shot(split, [source], seeds)
    return runs + [replace(run, seed=next(seeds)) for run in runs]


def paper() -> list[Run]:
    """The paper's own setting: ConvNeXt-L for 300 epochs of ImageNet. Never run here at full size."""
    zero_shot = ("imagenet_sketch", "imagenet_r", "imagenet_a", "objectnet")
    probed = ("food101", "inaturalist", "plantnet300k", "eurosat")
    targets = (*(Target("natural", name) for name in zero_shot), *(Target("probe", name) for name in probed))
    sizes = Sizes(test=5000, validation=50_000, probe=10_000, train=1_281_167)
    training = {"steps": 93_600, "batch": 4096, "checkpoints": 300, "size": 224}
    run = Run("test", "scratch", "imagenet", "convnext_large", "adamw", "cosine", 4e-3, 0, **training)
    return [replace(run, targets=targets, sizes=sizes)]


def _from_scratch(split: str, seeds: Iterator[int]) -> Iterator[Run]:
    schedules = itertools.cycle(("cosine", "flat", "step"))
    recipes = (("resnet", "sgd", 0.05), ("convnext", "adamw", 3e-3), ("vit", "adamw", 1e-3))
    for source in SCRATCH_SOURCES[split]:
        for network, optimiser, rate in (*recipes, ("resnet", "adamw", 3e-3)):
            yield Run(split, "scratch", source, network, optimiser, next(schedules), rate, next(seeds))


def _fine_tunes(split: str, seeds: Iterator[int]) -> Iterator[Run]:
    for (source, network), schedule in zip(FINE_TUNES[split], itertools.cycle(("cosine", "flat"))):
        run = Run(
            split, "fine-tune", source, network, "adamw", schedule, FINE_TUNE_RATES[network], next(seeds)
        )
        batch, size = (16, 48) if run.is_text else (32, 64)
        yield replace(run, steps=180, batch=batch, checkpoints=12, size=size)


def _few_shot(split: str, sources: Sequence[str], seeds: Iterator[int]) -> Iterator[Run]:
    for source, learner in itertools.product(sources, FEW_SHOT_LEARNERS):
        targets = tuple(Target("few-shot", name) for name in FEW_SHOT_TARGETS if name != source)
        run = Run(split, "few-shot", source, learner, "adam", "cosine", 1e-2, next(seeds), targets=targets)
        yield replace(run, steps=600, checkpoints=12, size=28)


def _with_targets(run: Run, corruptions: int, probes: int) -> Run:
    draw = random.Random(run.seed)
    related = next((group for group in SHARED_LABELS if run.source in group), (run.source,))
    others = [name for name in related if name != run.source]
    targets = [Target("no-shift", run.source)]
    targets += [Target("natural", name) for name in draw.sample(others, min(len(others), 3))]
    if not run.is_text:
        unrelated = [name for name in PROBE_TARGETS if name not in related]
        targets += [
            Target("corruption", run.source, name) for name in draw.sample(list(CORRUPTIONS), corruptions)
        ]
        targets += [Target("probe", name) for name in draw.sample(unrelated, probes)]
    return replace(run, targets=tuple(targets))
