"""Candidates and targets through a pretrained encoder, a sample of each."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neural_coherence._datasets.encoders import (
    IMAGE_SIZES,
    default_encoder,
    encoding_half,
    load_saved,
    shortened,
)
from neural_coherence._datasets.examples import candidate_role, check_shapes, checked_candidates, checked_size
from neural_coherence._datasets.samples import SHORTENED, Modality, Sample, modality_of, sample_of
from neural_coherence._examples import Examples, Preprocessing, read_examples
from neural_coherence._examples.sets import role_of
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import unwrapped
from neural_coherence._models.layers import Call, Layer
from neural_coherence._models.layout import first_tensor
from neural_coherence._models.placement import borrowed
from neural_coherence._probe.collectors import Collector
from neural_coherence._probe.probe import Probe
from neural_coherence._results.entries import Arrays
from neural_coherence._results.notes import Kind, Note
from neural_coherence._rules.datasets.encodings import Encoding, Encodings
from neural_coherence._settings import AnyPath, ProbeSettings, RunSettings
from neural_coherence._urls import as_path, is_url

MOST_LAYERS = 24
# Early layers see colour or spelling more than content, and are left out of the ranking. A speech model's
# are not: its last layers discard the voice and the microphone, in which recordings differ most.
DEPTH = 0.75
MOST_TARGETS = 128  # examples of one


def encode(
    encoder: nn.Module | AnyPath | None,
    candidates: Mapping[str, object],
    targets: Mapping[str, object],
    spec: str | None,
    reading: RunSettings,
    settings: ProbeSettings,
    log: Callable[[str], None],
) -> Encodings:
    """The examples are looked at before an encoder is fetched, and all are read before it runs."""
    candidates = checked_candidates(candidates)
    given = {candidate_role(name): (one, settings.max_source or 2) for name, one in candidates.items()}
    given |= {role_of(name): (one, MOST_TARGETS) for name, one in targets.items()}
    is_users = isinstance(encoder, nn.Module)
    is_plain = not (is_users or spec or settings.preprocess)
    samples = {
        role: sample_of(one, role, limit, settings.text_column, is_plain)
        for role, (one, limit) in given.items()
    }
    modality = modality_of(samples)
    if encoder is None:
        encoder = default_encoder(modality)
    name = (
        type(encoder).__name__
        if isinstance(encoder, nn.Module)
        else str(as_path(encoder) if is_url(encoder) else encoder)
    )
    log(f"Comparing the datasets under {name}")
    if isinstance(encoder, nn.Module):
        built = BuiltModel(unwrapped(encoder))
    else:
        built = shortened(load_saved(encoder, name, spec, reading))
    settings = replace(
        settings,
        preprocess=settings.preprocess or built.preprocess,
        forward=settings.forward or built.forward or encoding_half(built.model),
        image_size=settings.image_size or (None if settings.preprocess else IMAGE_SIZES.get(name)),
        precision=settings.precision or "auto",
    )
    preprocessing = Preprocessing.of(built.model, built.config_places, settings)
    sets = _read(samples, set(map(candidate_role, candidates)), preprocessing)
    with borrowed(built.model, reading.device, is_users):
        probe = Probe(built.model, next(iter(sets.values())), settings)
        probe.tune(list(sets.values()), settings.precision or "auto")
        means = ChannelMeans(probe.layer_map.layers)
        with probe.caller.evaluating():
            features = {role: probe.run(examples, role, means) for role, examples in sets.items()}

    depth = 0 if modality == Modality.AUDIO else DEPTH

    def encoding(role: str) -> Encoding:
        examples, sample = sets[role], samples[role]
        distinct = len(examples) / min(sample.size, sample.limit)
        length = float(np.mean(examples.labels or 1))
        return Encoding(list(features[role].values()), round(sample.size * distinct), length, depth)

    notes = [note for examples in sets.values() for note in examples.notes]
    notes += [Note(Kind.EXAMPLES, SHORTENED[modality])] if is_plain and modality in SHORTENED else []
    return Encodings(
        name,
        means.names,
        {one: encoding(candidate_role(one)) for one in candidates},
        {one: encoding(role_of(one)) for one in targets},
        tuple(dict.fromkeys(_by_name(note, name, built.config_places) for note in notes)),
    )


def _read(
    samples: Mapping[str, Sample], candidates: set[str], preprocessing: Preprocessing
) -> dict[str, Examples]:
    def read(role: str, sample: Sample) -> Examples:
        is_candidate = role in candidates
        examples = read_examples(
            sample.listing, preprocessing, role=role, limit=sample.limit, skip_unreadable=is_candidate
        ).distinct(role)
        return checked_size(examples, role) if is_candidate else examples

    sets = {role: read(role, sample) for role, sample in samples.items()}
    if not preprocessing.pixel_scale.fix():  # float images get one scale, which is known only now
        sets = {role: read(role, sample) for role, sample in samples.items()}
    preprocessing.check_image_options()
    check_shapes(sets)
    return sets


def _by_name(note: Note, name: str, places: Sequence[str]) -> Note:
    """A hub model's folder in the cache tells its user nothing."""
    origin = rf"\(from ({'|'.join(map(re.escape, places))})[^)]*\)"
    return Note(note.kind, re.sub(origin, lambda _: f"(for {name})", note)) if places else note


class ChannelMeans(Collector):
    """[example, channel] in layers spread over the depth: the mean over positions, scaled to length 1."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        # Only a layer's weight tells which of its axes has the channels.
        layers = [one for one in layers if _channels(one.call[0])] or layers
        chosen = (layers[round(index)] for index in np.linspace(0, len(layers) - 1, MOST_LAYERS))
        self.calls = self._layers = {one.call: one for one in chosen}
        self.names = tuple(one.name for one in self._layers.values())

    def start(self, count: int, batch_size: int, role: str) -> None:
        self._batches: dict[str, list[Tensor]] = {name: [] for name in self.names}

    def see(self, call: Call, inputs: tuple[object, ...], output: object) -> None:
        layer, module, values = self._layers[call], call[0], first_tensor(output)
        assert values is not None
        is_first = values.ndim > 2 and (
            hasattr(module, "out_channels") or values.shape[1] == _channels(module) != values.shape[-1]
        )
        values, weights = layer.layout.positions(values, 1 if is_first else -1, len(self.rows), self.mask)
        means = values.float().mean(1) if weights is None else (weights[..., None] * values).sum(1)
        self._batches[layer.name].append(nn.functional.normalize(means.float()).cpu())

    def result(self) -> Arrays:
        return {name: torch.cat(batches).numpy() for name, batches in self._batches.items()}


def _channels(module: nn.Module) -> int:
    weight = next(module.parameters(), None)
    return len(weight) if weight is not None and weight.ndim else 0
