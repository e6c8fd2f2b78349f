"""The example sets of one measurement, read once and checked against each other."""

from collections.abc import Iterator, Mapping
from functools import partial

from torch import Tensor

from neural_coherence._errors import CoherenceError
from neural_coherence._measure.calling import describe, real_tokens
from neural_coherence._readers.examples import Batch, Examples, Preprocessing, read_examples
from neural_coherence._trajectories import SOURCE, TARGET

MAX_TARGET = 10_000  # a larger target is sampled
# A small source was put together by hand, and is taken whole. Of a whole split, a few examples do as
# well as many, and they are most of a measurement's cost.
SMALL_SOURCE, SAMPLED_SOURCE = 64, 16
MAX_SCORED = 2_000  # labelled source examples behind a computed accuracy


class Inputs:
    def __init__(
        self,
        source: object,
        target: object,
        targets: Mapping[str, object] | None,
        preprocessing: Preprocessing,
        max_source: int | None,
    ) -> None:
        if (target is None) == (not targets):
            raise CoherenceError("Pass the target examples as target=, or several by name as targets=.")
        self.targets = {
            str(name): read_examples(given, preprocessing, role=role_of(name), limit=MAX_TARGET)
            for name, given in (targets or {TARGET: target}).items()
        }
        read = partial(read_examples, source, preprocessing, role=SOURCE, skip_unreadable=True)
        limit = max_source or SMALL_SOURCE
        self.read_scored = partial(read, limit=max(MAX_SCORED, limit))
        if isinstance(source, Iterator):  # it can be read only once
            scored = self.read_scored()
            self.source, self.read_scored = scored.sample(limit), partial(lambda: scored)
        else:
            self.source = read(limit=limit)
        if max_source is None and self.source.total > SMALL_SOURCE:
            self.source = self.source.sample(SAMPLED_SOURCE)
        if len(self.source) < 2:
            raise CoherenceError("The source has one example. Pass at least 2; 10 or more are better.")
        for name, examples in self.targets.items():
            _check_alike(self.source, examples, role_of(name))


def role_of(name: str) -> str:
    return TARGET if name == TARGET else f"{TARGET} {name!r}"


def _check_alike(source: Examples, target: Examples, role: str) -> None:
    """A convolutional model accepts any size, and would make a size look like a shift."""
    ours, theirs = source.batch([0]), target.batch([0])
    if _form(ours) != _form(theirs):
        is_lone = isinstance(ours, Tensor) and isinstance(theirs, Tensor) and ours.ndim == theirs.ndim + 1
        advice = "one example is x[None]" if is_lone else "prepare both in the same way"
        raise CoherenceError(
            f"A {role} example has shape {describe(theirs)}, but a source example has {describe(ours)}. "
            f"The first axis runs over examples; {advice}."
        )


def _form(batch: Batch) -> object:
    """Sequences may differ in length."""
    if real_tokens(batch) is not None:
        return "sequences"
    return batch.shape if isinstance(batch, Tensor) else {key: _form(value) for key, value in batch.items()}
