"""Runs built from numbers, with no model."""

from dataclasses import replace

import numpy as np

import neural_coherence as nc


def moments(spread, layers=6):
    """[T, L, 4] with the given 1 - m2/m3 at each checkpoint."""
    values = np.ones((len(spread), layers, 4))
    values[..., 1] = 1 - np.asarray(spread, dtype=float).reshape(len(spread), -1)
    return values


def random_run(seed, count=12, layers=5):
    generator = np.random.default_rng(seed)
    source, target = generator.normal(size=(2, count, layers, 4)).cumsum(1)
    steps = generator.integers(1, 50, count).cumsum()
    return nc.Trajectories.from_moments(
        steps=steps, source=source, target=target, source_score=generator.random(count)
    )


def classifier_run(logits, scores, labels=None, features=None, **options):
    """Layers that say nothing, under the given [T, n, classes] predictions."""
    flat = moments([0.5] * len(logits))
    run = nc.Trajectories.from_moments(
        steps=range(len(logits)), source=flat, target=flat, source_score=scores, **options
    )
    domain = replace(
        run.target_domain,
        count=logits.shape[1],
        logits=logits,
        features=logits if features is None else features,
        labels=labels,
        labels_are_outputs=labels is not None,
    )
    return replace(run, target_domains={"target": domain})
