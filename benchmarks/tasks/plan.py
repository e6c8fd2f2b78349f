"""The runs. Rules and their constants are chosen on the development split alone."""

from dataclasses import dataclass

NO_SHIFT = "no shift"
IMAGE_TASKS = ("binary", "multi-label", "regression", "segmentation", "embedding")
# Each task's weights, without labels and with them, as they were chosen on the development split.
TRIED = {
    "binary": (3, 8),
    "multi-label": (1, 0.05),
    "regression": (2, 0.05),
    "segmentation": (1, 0.05),
    "tagging": (1, 0.05),
}


@dataclass(frozen=True)
class Run:
    task: str
    split: str
    source: str
    shifts: tuple[str, ...]  # other datasets, or corruptions of the source
    variant: str  # the network's norm layers, or how it is fine-tuned
    rate: float

    @property
    def name(self) -> str:
        return f"{self.task}-{self.source}-{self.variant}-{self.rate:g}"

    @property
    def targets(self) -> tuple[str, ...]:
        return (*self.shifts, NO_SHIFT)


_IMAGES = [
    ("development", "mnist", ("usps", "mnist_m", "noise", "blur"), "batch", 3e-3),
    ("development", "pacs_photo", ("pacs_art", "pacs_cartoon", "contrast", "pixelate"), "group", 2e-3),
    ("development", "cifar10", ("stl10", "noise", "tint", "blur"), "batch", 3e-3),
    ("development", "eurosat", ("noise", "contrast", "tint", "pixelate"), "group", 2e-3),
    ("test", "aerial_rsscn7", ("aerial_ucmerced", "noise", "blur", "tint"), "batch", 2e-3),
    ("test", "usps", ("mnist", "mnist_m", "contrast", "pixelate"), "group", 3e-3),
    ("test", "pacs_cartoon", ("pacs_photo", "pacs_sketch", "noise", "tint"), "batch", 3e-3),
    ("test", "mnist_m", ("mnist", "usps", "blur", "contrast"), "batch", 2e-3),
    ("test", "flowers5", ("noise", "contrast", "pixelate", "tint"), "group", 2e-3),
]
_CAUSAL = [
    ("development", "amazon_books", ("amazon_kitchen", "sst2", "amazon_dvd"), "full", 1e-4),
    ("development", "sst2", ("amazon_dvd", "amazon_books", "amazon_electronics"), "lora", 2e-3),
    ("test", "tweets", ("ner_wnut17", "imdb", "amazon_kitchen"), "full", 1e-4),
    ("test", "amazon_electronics", ("amazon_kitchen", "tweets", "imdb"), "lora", 2e-3),
    ("test", "imdb", ("amazon_dvd", "ner_btc", "amazon_electronics"), "full", 5e-5),
    ("test", "ner_btc", ("tweets", "amazon_books", "sst2"), "lora", 1e-3),
]
_MASKED = [  # nothing was chosen for these
    ("test", "amazon_books", ("amazon_kitchen", "sst2", "amazon_dvd"), "full", 1e-4),
    ("test", "tweets", ("ner_wnut17", "imdb", "amazon_kitchen"), "full", 1e-4),
    ("test", "amazon_electronics", ("amazon_kitchen", "tweets", "imdb"), "full", 4e-4),
]
_TAGGING = [
    ("development", "ner_wnut17", ("ner_btc", "typos", "no punctuation"), "full", 2e-4),
    ("development", "ner_btc", ("ner_wnut17", "typos", "no punctuation"), "full", 4e-4),
    ("test", "ner_wnut17", ("ner_btc", "no vowels", "shuffled"), "full", 5e-4),
    ("test", "ner_btc", ("ner_wnut17", "no vowels", "shuffled"), "full", 3e-4),
    ("test", "ner_btc", ("ner_wnut17", "no vowels", "shuffled"), "frozen-embeddings", 6e-4),
]

RUNS = [
    *(Run(task, *row) for task in IMAGE_TASKS for row in _IMAGES),
    *(Run("causal-lm", *row) for row in _CAUSAL),
    *(Run("tagging", *row) for row in _TAGGING),
    *(Run("masked-lm", *row) for row in _MASKED),
]
