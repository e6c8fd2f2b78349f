"""Which models the benchmark ships, and for which targets. Rules are tuned on development runs only."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..checkpoints.plan import (
    CONVNEXT,
    FINE_TUNE_RATES,
    MINILM_3,
    MINILM_6,
    MOBILENET,
    RESNET,
    SHARED_LABELS,
    VIT,
    Run,
    Sizes,
    Target,
)
from . import corruptions

IMAGENET = "imagenet_sample_224"
SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")
PUBLISHED = {
    "development": (
        RESNET,
        CONVNEXT,
        MOBILENET,
        "efficientnet_b0.ra_in1k",
        VIT,
        "deit_tiny_patch16_224.fb_in1k",
    ),
    "test": (
        "mobilenetv2_100.ra_in1k",
        "resnet34.a1_in1k",
        "convnext_tiny.fb_in1k",
        "deit_small_patch16_224.fb_in1k",
        "swin_tiny_patch4_window7_224.ms_in1k",
    ),
}
# Four speakers are a source, and each of the other two is a target.
VOICES = tuple("fsdd:" + "+".join(SPEAKERS[:i] + SPEAKERS[i + 2 :]) for i in (0, 2, 4))
TRAINED = {
    "development": {
        "pacs_photo": ("resnet", "convnext", RESNET),
        "pacs_cartoon": ("vit", "resnet_group", MOBILENET),
        "pacs_art": ("resnet", VIT, CONVNEXT),
        "mnist": ("resnet", "convnext"),
        "mnist_m": ("vit_rms",),
        "usps": ("resnet_group",),
        "cifar10": ("resnet", "vit"),
        "amazon_books": (MINILM_3,),
        "sst2": (MINILM_3,),
        "eurosat": ("resnet", "resnet_group", "vit_rms", CONVNEXT),
    },
    "test": {
        "aerial_rsscn7": ("resnet", "resnet_group", "convnext", "vit_rms", RESNET, VIT, MOBILENET),
        "aerial_resisc": ("resnet", "resnet_group", "convnext", "vit", CONVNEXT, MOBILENET),
        "cifar40": ("resnet", "resnet_group", "vit_rms", RESNET, CONVNEXT, VIT),
        "tweets": (MINILM_3, MINILM_6),
        VOICES[0]: ("audio_batch", "audio_rms"),
        VOICES[1]: ("audio_group", "audio_batch"),
        VOICES[2]: ("audio_rms", "audio_group"),
    },
}
RELATED = (
    *SHARED_LABELS,
    ("aerial_rsscn7", "aerial_resisc", "aerial_ucmerced"),
    ("tweets", "sst2", "imdb", "amazon_kitchen"),
    (IMAGENET, "pacs_art_224", "pacs_cartoon_224", "pacs_sketch_224"),
)
IMAGE_CORRUPTIONS = {
    "development": tuple(corruptions.DEVELOPMENT),
    "test": (*corruptions.HELD_OUT, "noise", "blur", "contrast", "pixelate", "tint"),
}
SIZES = Sizes(test=300, validation=300, pool=500, train=3000)
PUBLISHED_SIZES = Sizes(test=160, validation=256, pool=400)


def runs(split: str) -> list[Run]:
    kinds = itertools.cycle(IMAGE_CORRUPTIONS[split])
    published = (
        Run(split, "published", IMAGENET, name, "none", "none", 0, 0, size=224, sizes=PUBLISHED_SIZES)
        for name in PUBLISHED[split]
    )
    return [_with_targets(run, kinds) for run in (*_trained(split), *published)]


def is_audio(run: Run) -> bool:
    return run.source in VOICES


def _trained(split: str) -> Iterator[Run]:
    pairs = [(source, network) for source, networks in TRAINED[split].items() for network in networks]
    for seed, (source, network) in enumerate(pairs):
        schedule = ("cosine", "flat", "step")[seed % 3]
        rate = 1e-3 if network.startswith("vit") else 3e-3
        run = Run(split, "scratch", source, network, "adamw", schedule, rate, seed, 600, checkpoints=12)
        run = replace(run, sizes=Sizes(180, 200, 160) if is_audio(run) else SIZES)
        if network in FINE_TUNE_RATES:
            batch, size = (16, 48) if run.is_text else (32, 64)
            rate = FINE_TUNE_RATES[network]
            run = replace(run, family="fine-tune", rate=rate, steps=120, batch=batch, size=size)
        yield run


def _with_targets(run: Run, image_corruptions: Iterator[str]) -> Run:
    if is_audio(run):
        others = [f"fsdd:{speaker}" for speaker in SPEAKERS if speaker not in run.source]
        kinds = list(corruptions.AUDIO)
    else:
        related = next((group for group in RELATED if run.source in group), ())
        others = [name for name in related if name != run.source][-3:]
        count = {"development": 5, "test": 3}[run.split] if run.family == "published" else 4
        kinds = [] if run.is_text else list(itertools.islice(image_corruptions, count))
    targets = (
        Target("no-shift", run.source),
        *(Target("natural", name) for name in others),
        *(Target("corruption", run.source, kind) for kind in kinds),
    )
    return replace(run, targets=targets)
