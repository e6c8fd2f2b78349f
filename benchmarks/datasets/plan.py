"""What is trained. Rules are tuned on `DEVELOPMENT` only; `REPORTED` has other seeds and another learner."""

from dataclasses import dataclass

PAPER = ("mini_imagenet", "omniglot", "quickdraw", "gtsrb", "dtd10")
OTHERS = ("cifar10", "eurosat", "food10", "mnist", "mnist_m", "usps")

STEPS = {"maml": 600, "prototypes": 400}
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


DEVELOPMENT = (
    Study("prototypes", 10, PAPER),
    Study("prototypes", 11, OTHERS),
    Study("prototypes", 12, PAPER),
)
REPORTED = tuple(Study("maml", seed, PAPER) for seed in range(3))
# Full trainings on mixtures are the dearest part. The estimate that they check has nothing to tune.
MIXING = ((DEVELOPMENT[0], DEVELOPMENT[2]), REPORTED[:1])
