"""A checkpoint's place in training: the step stored in it, else the number in its name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from neural_coherence._checkpoints.saved import CheckpointFile

STEP_WORDS = ("global_step", "step", "steps", "iteration", "iter", "num_updates")
EPOCH_WORDS = ("epoch", "epochs", "ep")

_NUMBER = re.compile(r"\d+\.\d+|\d+")
_COPY_SUFFIX = re.compile(r"-v\d+(?=\.\w+$)")  # Lightning's mark for a name that was taken

Steps = list[int | None]


def candidate_steps(saved: Sequence[CheckpointFile], names: Sequence[str]) -> list[Steps]:
    """Each way to number the checkpoints, the most trustworthy first: two stored ones, then by name."""
    names = [_COPY_SUFFIX.sub("", name) for name in names]
    return [
        [stored_number(one, STEP_WORDS) for one in saved],
        [stored_number(one, EPOCH_WORDS) for one in saved],
        [labelled_number(name, STEP_WORDS) for name in names],
        [labelled_number(name, EPOCH_WORDS) for name in names],
        _counters(names),
    ]


def distinct(steps: Steps) -> int:
    return len(set(steps) - {None})


def family(name: str) -> str:
    """What the names of one series have in common."""
    return _NUMBER.sub("#", _COPY_SUFFIX.sub("", name))


def epoch_of(saved: CheckpointFile) -> int | None:
    stored = stored_number(saved, EPOCH_WORDS)
    return labelled_number(saved.path.name, EPOCH_WORDS) if stored is None else stored


def stored_number(saved: CheckpointFile, words: Sequence[str]) -> int | None:
    values = (saved.facts.get(word) for word in words)
    return next((int(v) for v in values if isinstance(v, int | float) and float(v).is_integer()), None)


def labelled_number(name: str, words: Sequence[str]) -> int | None:
    """3 for `epoch=3`, 2500 for `step_2.5k`."""
    found = re.search(rf"(?<![a-z])(?:{'|'.join(words)})[-_= ]?(?:(\d+(?:\.\d+)?)k\b|(\d+))", name.lower())
    if found is None:
        return None
    return round(1000 * float(found[1])) if found[1] else int(found[2])


def _counters(names: Sequence[str]) -> Steps:
    """Among names that differ only in their numbers, the whole number that differs the most."""
    families = defaultdict(list)
    for position, name in enumerate(names):
        families[family(name)].append(position)
    steps: Steps = [None] * len(names)
    for members in families.values():
        if len(members) == 1 and len(families) < len(names):
            continue  # a stray file beside the series, such as resnet50.pth
        columns = zip(*(_NUMBER.findall(names[member]) for member in members), strict=True)
        whole = [column for column in columns if all(map(str.isdigit, column))]
        if whole:
            counter = whole[-1] if len(members) == 1 else max(whole, key=lambda column: len(set(column)))
            for member, number in zip(members, counter, strict=True):
                steps[member] = int(number)
    return steps
