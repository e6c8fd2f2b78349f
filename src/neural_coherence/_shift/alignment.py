"""New weights for a target, from a few unlabeled examples of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from neural_coherence._display.text import Facts, Printable, counted, first_of
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples
from neural_coherence._models.calling import unwrapped
from neural_coherence._models.weights import weights_digest
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.diagnosis import Diagnosis
from neural_coherence._results.notes import Kind, Note
from neural_coherence._shift.corrections import Corrected, search
from neural_coherence._shift.diagnosing import diagnosis_of, measurement_of, named, read_target
from neural_coherence._shift.reference import Observation, Reference


def align(model: nn.Module, *, source: object, target: object, **options: Any) -> "Alignment":
    """Work out weights that suit `model` better to the target. The model itself is not changed.

    It takes no gradients and no target labels. Where the target shows no shift, nothing is aligned.

    Args:
        model: A trained classifier, on any device.
        source: Held-out examples of the training data, labelled or not: 256 or more, and at least 32.
        target: Examples of the data that the model will meet. Five are enough to start with.
        **options: The fields of `ProbeSettings`. `include` and `exclude` say which layers may change.

    Returns:
        The new weights, and why. Print it, or `apply` it.

    Raises:
        CoherenceError: The model or the examples cannot be used, or do not fit together.

    Example:
        >>> nc.align(model, source=validation, target=five_images).apply(model)
    """
    return align_measured(measurement_of(model, source, target, options))


def align_measured(measurement: Measurement) -> "Alignment":
    with measurement.probe.caller.evaluating():
        reference = Reference(measurement)
        return alignment_of(reference, next(iter(measurement.targets.values())))


@dataclass(frozen=True, eq=False, repr=False)
class Alignment(Printable):
    """What `align` found. It changes nothing until it is applied."""

    diagnosis: Diagnosis  # of the model as it was
    weights: Mapping[str, Tensor] = field(default_factory=dict)  # the new values, by their keys, on the CPU
    changes: tuple[str, ...] = ()  # in words
    notes: tuple[Note, ...] = ()  # what was left alone, and why
    distances: Mapping[str, float] = field(default_factory=dict)  # as in `diagnosis`, but afterwards
    predicted: tuple[str, ...] = ()  # likewise
    _made_for: str = ""  # a digest of the values that `weights` replace

    def apply(self, model: nn.Module) -> None:
        """Put the new weights into the model that they were made for, in place."""
        own = unwrapped(model).state_dict()
        if self.weights and weights_digest({key: own.get(key) for key in self.weights}) != self._made_for:
            raise CoherenceError(
                "This alignment was made for other weights: the model is another one, has been trained "
                "since, or is aligned already. Call nc.align on it as it is now."
            )
        for key, value in self.weights.items():
            own[key].copy_(value)

    def to_dict(self) -> dict[str, Any]:
        lists = {"changes": self.changes, "keys": self.weights, "notes": self.notes}
        return {name: list(map(str, some)) for name, some in lists.items()}

    def facts(self) -> Facts:
        yield from self.diagnosis.facts()
        yield from self.outcome()

    def outcome(self) -> Facts:
        """The facts that are not the diagnosis's."""
        yield from (("Aligned", change) for change in self.changes or ["nothing"])
        yield from (("Note", note) for note in self.notes)

    def __repr__(self) -> str:
        return f"Alignment({counted(len(self.weights), 'tensor')})"


def alignment_of(reference: Reference, examples: Examples) -> Alignment:
    target = read_target(reference, examples)
    diagnosis = diagnosis_of(reference, target)
    unchanged = Alignment(diagnosis, distances=diagnosis.distances, predicted=diagnosis.predicted)
    if not diagnosis.shifted:
        return unchanged
    if reason := _why_not(reference, target):
        return replace(unchanged, notes=(Note(Kind.NOT_ALIGNED, reason),))
    found = search(reference, target)
    notes = tuple(_left_alone(reference, found))
    if not found.weights:
        return replace(unchanged, notes=notes)
    keys = {key: tensor for tensor in found.weights for key in reference.keys[tensor]}
    return Alignment(
        diagnosis,
        weights={key: found.weights[one].to("cpu", one.dtype) for key, one in keys.items()},
        changes=tuple(_changes(reference, found)),
        notes=notes,
        distances=reference.distances(found.moments),
        predicted=named(reference, found.logits),
        _made_for=weights_digest(keys),
    )


def _why_not(reference: Reference, target: Observation) -> str | None:
    if reference.estimator is None or target.logits is None or target.features is None:
        return (
            "Only a single-label classifier is aligned, since its class scores are what checks a correction."
        )
    if not reference.estimator.shows_harm(target.logits, target.features):
        # A correction would take what the examples share, their class, for the shift.
        return (
            "The examples' outputs show little harm, or may just be of one class, so a correction could do "
            "damage. More examples, drawn at random, would tell."
        )
    return None


def _changes(reference: Reference, found: Corrected) -> Iterator[str]:
    if found.stem and reference.sites.stem:
        yield f"the first layer ({reference.sites.stem.name}), to give its inputs the source's statistics"
    if found.norms:
        count = sum(site.fold is not None for site in reference.sites.layers)
        yield f"{counted(count, 'norm layer')}, to move their channels towards the source's"
    if found.head:
        yield "the head's bias, to take away a push that all the examples' outputs share"


def _left_alone(reference: Reference, found: Corrected) -> Iterator[Note]:
    if not found.weights:
        yield Note(Kind.NOT_ALIGNED, "No correction made the examples' outputs clearly healthier.")
    if unusable := reference.sites.unusable:
        yield Note(
            Kind.NOT_ALIGNED,
            f"{counted(len(unusable), 'norm layer')} left alone ({first_of(unusable, 3)}): no saved weight "
            "scales their channels. An adapter saves those that its modules_to_save names.",
        )
    if reference.sites.head_bias is None:
        yield Note(Kind.NOT_ALIGNED, "The head is left alone, since no saved bias is added to its outputs.")
