"""The example sets of one measurement, read once and checked against each other."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from torch import Tensor

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Batch, Examples, Preprocessing, read_examples
from neural_coherence._examples.batch_hooks import BatchHooks
from neural_coherence._examples.batches import describe, real_tokens
from neural_coherence._examples.prepared import peek, prepared_roles
from neural_coherence._results.notes import Kind, Note
from neural_coherence._results.trajectories import SOURCE, TARGET

MAX_TARGET = 10_000  # a larger target is sampled
# A small source was put together by hand, and is taken whole. Of a whole split, a few examples do as
# well as many, and they are most of a measurement's cost.
SMALL_SOURCE, SAMPLED_SOURCE = 64, 16
MAX_SCORED = 2_000  # labelled source examples behind a computed accuracy


class ExampleSets:
    def __init__(
        self,
        source: object,
        targets: Mapping[str, object],
        preprocessing: Preprocessing,
        max_source: int | None,
    ) -> None:
        given = {role_of(name): one for name, one in targets.items()} | {SOURCE: source}
        self._given, self._names = dict(given), list(targets)
        self.preprocessing, self._max_source = preprocessing, max_source
        self._hooks, has_function = BatchHooks.of(preprocessing.model), preprocessing.function is not None
        heads = {}
        if self._hooks or has_function:
            for role, one in given.items():
                heads[role], self._given[role] = peek(one, preprocessing.text_column, role)
        if self._hooks and heads[SOURCE]:
            self._hooks.like = heads[SOURCE][0]
        self._prepared = prepared_roles(given, heads, preprocessing) if has_function else set()
        self._read_all()
        if not preprocessing.pixel_scale.fix():
            if any(isinstance(one, Iterator) for one in self._given.values()):
                raise CoherenceError(
                    "Float images get one scale, which takes two passes. Give them as lists."
                )
            self._read_all()
        preprocessing.check_image_options()
        if len(self.source) < 2:
            raise CoherenceError(
                "The source has one distinct example. Pass at least 2; 10 or more are better."
            )
        for name, examples in self.targets.items():
            _check_alike(self.source, examples, role_of(name))

    def read_source(self, limit: int | None = None) -> Examples:
        """Enough source examples for an accuracy. Repeats stay, as in the trainer's own validation."""
        limit = limit or max(MAX_SCORED, self._max_source or 0)
        return self._streamed.sample(limit) if self._streamed else self._read(SOURCE, limit)

    def _read_all(self) -> None:
        self.targets: dict[str, Examples] = {}
        self._streamed: Examples | None = None
        for name in self._names:
            examples = self._read(role := role_of(name), MAX_TARGET)
            if examples.total > len(examples):
                text = f"A fixed sample of the {examples.total:,} {role} examples is used."
                examples = examples.noting(Note(Kind.EXAMPLES, text))
            self.targets[name] = examples.distinct(role)
        limit = self._max_source or SMALL_SOURCE
        if isinstance(self._given[SOURCE], Iterator):  # it can be read only once
            self._streamed = self.read_source()
        self.source = self.read_source(limit).distinct(SOURCE)
        sets = (self.source, *self.targets.values())
        # A clue to the task. Taken before sampling, since few labels may hide that they are multi-hot.
        self.first_labelled = next((one for one in sets if one.labels or one.annotations), self.source)
        if self._max_source is None and self.source.total > SMALL_SOURCE:
            self.source = self.source.sample(SAMPLED_SOURCE)

    def _read(self, role: str, limit: int) -> Examples:
        with self._hooks.validating() if self._hooks else nullcontext():
            examples = read_examples(
                self._given[role],
                self.preprocessing,
                role=role,
                limit=limit,
                skip_unreadable=role == SOURCE,
                prepared=role in self._prepared,
                finish=self._hooks,
            )
        if role in self._prepared:
            examples = examples.noting(prepared_note(role))
        return examples.noting(self._hooks.note) if self._hooks else examples


def named_targets(target: object, targets: Mapping[str, object] | None) -> dict[str, object]:
    if (target is None) == (not targets):
        raise CoherenceError("Pass the target examples as target=, or several by name as targets=.")
    return {str(name): one for name, one in (targets or {TARGET: target}).items()}


def prepared_note(role: str) -> Note:
    return Note(
        Kind.EXAMPLES,
        f"The {role} examples are taken as the output of your preprocess, which is not run on them again.",
    )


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
