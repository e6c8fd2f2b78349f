"""All that is kept of the source, from one pass. It serves any number of targets."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._checkpoints.formats.adapter import as_peft_saves
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples
from neural_coherence._models.batching import uses_batch_statistics
from neural_coherence._probe.collectors import Collector, Features
from neural_coherence._probe.measurement import Measurement, too_few_to_compare
from neural_coherence._probe.readout import Outputs
from neural_coherence._results.entries import Arrays
from neural_coherence._results.trajectories import SOURCE, TARGET
from neural_coherence._rules.shift.channels import Channels
from neural_coherence._rules.shift.detection import ShiftTest
from neural_coherence._rules.shift.estimate import Estimator
from neural_coherence._shift.collectors import ChannelMoments, Patches, moments_of
from neural_coherence._shift.sites import find_sites
from neural_coherence._tasks.arrays import centred_rows


class UntestableError(CoherenceError):
    """This model, or this source, allows no test for a shift."""


@dataclass(frozen=True)
class Observation:
    """Some examples, as the model sees them."""

    examples: Examples
    moments: dict[str, np.ndarray]  # by site in execution order, the stem first
    outputs: np.ndarray | None  # the task's
    logits: np.ndarray | None  # the same, of a single-label classifier
    features: np.ndarray | None  # what entered the head, or else the logits less their mean


class Reference:
    """Of the weights that the model holds now. Make and use it inside `caller.evaluating()`.

    Args:
        saved: The keys that will be saved, and so may change. By default all, or else an adapter's.
    """

    def __init__(self, measurement: Measurement, saved: Collection[str] | None = None) -> None:
        self.measurement, self.probe, source = measurement, measurement.probe, measurement.compared_source
        if not measurement.can_compare:
            raise UntestableError(too_few_to_compare(len(source)))
        if uses_batch_statistics(self.probe.model):
            raise UntestableError(
                "The model normalises by each batch, so single examples cannot be compared."
            )
        own = _tensors(self.probe.model, saved)
        self.keys: dict[Tensor, list[str]] = {tensor: [] for tensor in own.values()}
        for key, tensor in own.items():
            self.keys[tensor].append(key)
        self.is_classifier = measurement.task.has_classes  # the estimate and the alignment hold for no other
        self.sites = find_sites(self.probe, source, self.keys, measurement.readout)
        if not (self.sites.layers or self.sites.stem):
            raise UntestableError("The model has no layer whose channels could show a shift.")
        self.device = self.probe.caller.device
        self.basis: Tensor | None = None  # the stem's channels are the principal components of its patches
        self.source = self.read(source, SOURCE)
        self.channels = {name: Channels(moments) for name, moments in self.source.moments.items()}
        self.labels = measurement.readout.labels(source)
        last = [*self.source.moments.values()][-1][0]
        outputs = last if self.source.logits is None else self.source.logits
        self._test = ShiftTest(self.describe(self.source), outputs)

    @cached_property
    def estimator(self) -> Estimator | None:
        """For a classifier."""
        if self.source.logits is None or self.source.features is None:
            return None
        return Estimator(self.source.logits, self.source.features, self.accuracy)

    @property
    def accuracy(self) -> float | None:
        """Of a classifier on the source examples, if they are labelled."""
        return self.source_score if self.is_classifier else None

    @property
    def source_score(self) -> float | None:
        return self.score(self.source, self.labels)

    def score(self, read: Observation, labels: np.ndarray | None = None) -> float | None:
        """In the task's own metric, if there are labels or it needs none."""
        task = self.measurement.task
        labels = np.empty(0) if task.labels_itself else labels
        return (
            None if read.outputs is None or labels is None else task.score(task.predict(read.outputs), labels)
        )

    def read(self, examples: Examples, role: str = TARGET) -> Observation:
        stem, head = self.sites.stem, self.probe.layer_map.head
        channels, inputs = ChannelMoments(self.sites.layers), Patches(stem) if stem else None
        entering = Features(np.arange(len(examples)), head) if head else None
        found = self.outputs(examples, role, *filter(None, (channels, inputs, entering)))
        moments = {stem.name: self._components(inputs.patches)} if stem and inputs else {}
        logits = found.get(Outputs.name) if self.is_classifier else None
        features = found.get(Features.name, None if logits is None else centred_rows(logits))
        return Observation(examples, moments | channels.moments(), found.get(Outputs.name), logits, features)

    def outputs(self, examples: Examples, role: str, *others: Collector, together: bool = False) -> Arrays:
        outputs = self.measurement.readout.outputs(examples, role)
        return (self.probe.run_together if together else self.probe.run)(examples, role, *others, *outputs)

    def evidence(self, target: Observation) -> float:
        """Above 1, there is a shift."""
        return self._test.evidence(self.describe(target))

    def distances(self, moments: Arrays) -> dict[str, float]:
        """By site, as multiples of chance."""
        return {name: channels.distance(moments[name]) for name, channels in self.channels.items()}

    def describe(self, reading: Observation) -> np.ndarray:
        """[example, feature], from the stem and the early layers, which hardly tell classes apart."""
        early = [*self.channels][: bool(self.sites.stem) + max(2, len(self.sites.layers) // 2)]
        described = np.concatenate([self.channels[name].describe(reading.moments[name]) for name in early], 2)
        return described.transpose(1, 0, 2).reshape(len(reading.examples), -1)

    def _components(self, patches: list[Tensor]) -> np.ndarray:
        if self.basis is None:
            # Fitted on the even examples, so that the odd ones, the test's chance, are as new as the target.
            covariance = torch.atleast_2d(torch.cat(patches[::2]).T.cov())
            self.basis = torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(covariance)
        return torch.cat([moments_of((one @ self.basis)[None]) for one in patches], 1).cpu().numpy()


def _tensors(model: nn.Module, saved: Collection[str] | None) -> dict[str, Tensor]:
    own = {key: one for key, one in model.state_dict(keep_vars=True).items() if isinstance(one, Tensor)}
    if any(hasattr(one, "device_mesh") for one in own.values()):
        raise UntestableError("The model is sharded. Save it, and run ncoh ship or ncoh diagnose on that.")
    if saved is None and getattr(model, "peft_config", None):
        in_adapter = {one.data_ptr() for one in as_peft_saves(model, own, embeddings=False).values()}
        saved = {key for key, one in own.items() if one.data_ptr() in in_adapter}
    return {key: one for key, one in own.items() if saved is None or key in saved}
