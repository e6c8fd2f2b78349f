"""Candidates and targets through a pretrained encoder, a sample of each."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from torch import nn

from neural_coherence._datasets.channels import ChannelMeans
from neural_coherence._datasets.encoders import IMAGE_SIZES, built_encoder, default_encoder, name_of
from neural_coherence._datasets.examples import candidate_role, check_shapes, checked_candidates, checked_size
from neural_coherence._datasets.samples import SHORTENED, Modality, Sample, modality_of, sample_of
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples, Preprocessing, read_examples
from neural_coherence._examples.sets import role_of
from neural_coherence._models.placement import borrowed
from neural_coherence._probe.probe import Probe
from neural_coherence._results.notes import Kind, Note
from neural_coherence._rules.datasets.encodings import Encoding, Encodings
from neural_coherence._settings import AnyPath, ProbeSettings, RunSettings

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
    candidates, limit = checked_candidates(candidates), settings.max_source or MOST_TARGETS
    given = {candidate_role(name): (one, limit) for name, one in candidates.items()}
    given |= {role_of(name): (one, MOST_TARGETS) for name, one in targets.items()}
    is_users = isinstance(encoder, nn.Module)
    is_plain = not (is_users or spec or settings.preprocess)
    samples = {
        role: sample_of(one, role, most, settings.text_column, is_plain)
        for role, (one, most) in given.items()
    }
    modality = modality_of(samples)
    if spec and (encoder is None or is_users):
        raise CoherenceError("model names the architecture of a checkpoint, and no encoder is one.")
    encoder = default_encoder(modality) if encoder is None else encoder
    log(f"Comparing the datasets under {(name := name_of(encoder))}")
    built = built_encoder(encoder, spec, reading)
    size = None if settings.preprocess or settings.image_size else IMAGE_SIZES.get(name)
    settings = replace(
        settings,
        preprocess=settings.preprocess or built.preprocess,
        forward=settings.forward or built.forward,
        image_size=settings.image_size or size,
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
        length = float(np.array(examples.labels).mean())
        return Encoding(list(features[role].values()), round(sample.size * distinct), length, depth)

    notes = [note for examples in sets.values() for note in examples.notes]
    if size:  # it went in as an option, but is not the user's
        notes = [Note(note.kind, note.replace("your size", f"at {size} pixels")) for note in notes]
    notes += [Note(Kind.EXAMPLES, SHORTENED[modality])] if is_plain and modality in SHORTENED else []
    return Encodings(
        name,
        means.names,
        {one: encoding(candidate_role(one)) for one in candidates},
        {one: encoding(role_of(one)) for one in targets},
        tuple(dict.fromkeys(notes)),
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
