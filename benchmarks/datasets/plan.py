"""What is trained. Rules are tuned on `DEVELOPMENT` only.

`REPORTED` has the paper's datasets with other seeds and another learner. `HELD_OUT` shares no dataset
with either, and was fixed before any rule was tried.
"""

from dataclasses import dataclass

PAPER = ("mini_imagenet", "omniglot", "quickdraw", "gtsrb", "dtd10")
OTHERS = ("cifar10", "eurosat", "food10", "mnist", "mnist_m", "usps")
PICTURES = (
    *("pacs_photo", "pacs_art", "pacs_cartoon", "pacs_sketch"),
    *("aerial_rsscn7", "aerial_ucmerced", "aerial_resisc", "cifar40", "flowers5", "stl10"),
)
REVIEWS = ("amazon_books", "amazon_dvd", "amazon_electronics", "amazon_kitchen", "sst2", "imdb", "tweets")
SPEAKERS = ("george", "jackson", "lucas", "nicolas", "theo", "yweweler")  # of fsdd

STEPS = {"maml": 600, "prototypes": 400, "words": 300, "sounds": 300}
TRIAL = 0.1  # the share of the steps after which decisions are made
OMNIGLOT_STEPS = 4000  # of the longer training that checks MAML itself
SHARES = (0.25, 0.5, 0.75)
DRAWS, EXAMPLES = 100, 5


@dataclass(frozen=True)
class Study:
    """Each dataset in turn is the target, and the others are its candidates."""

    learner: str
    seed: int
    datasets: tuple[str, ...]
    cut: bool = False  # each candidate is cut to a random number of examples and of classes


DEVELOPMENT = (
    Study("prototypes", 10, PAPER),
    Study("prototypes", 11, OTHERS),
    Study("prototypes", 12, PAPER),
    Study("prototypes", 13, PAPER + OTHERS),
    *(Study("prototypes", seed, PAPER + OTHERS, cut=True) for seed in (14, 15, 16)),
)
REPORTED = tuple(Study("maml", seed, PAPER) for seed in range(3))
HELD_OUT = {
    family: tuple(Study(learner, seed, datasets, cut=seed >= 22) for seed in range(20, 24))
    for family, learner, datasets in (
        ("images", "prototypes", PICTURES),
        ("text", "words", REVIEWS),
        ("audio", "sounds", SPEAKERS),
    )
}
# Full trainings on mixtures are the dearest part. The estimate that they check has nothing to tune.
MIXING = (DEVELOPMENT[0], DEVELOPMENT[2])
