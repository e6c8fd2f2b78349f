import tracemalloc

import numpy as np
import pytest

import neural_coherence as nc
from neural_coherence._rules.checkpoints.prior import source_prior, trend

ACCURACY = np.array([0.001, 0.3, 0.7, 0.8, 0.83, 0.86, 0.84, 0.82])


def scored(scores, higher=True):
    flat = np.ones((len(scores), 1, 4))
    return nc.Trajectories.from_moments(
        steps=range(len(scores)), source=flat, target=flat, source_score=scores, higher_is_better=higher
    )


def test_accuracies_and_losses_stand_by_their_ratios():
    losses = np.array([2.3, 0.5, 0.02])
    for unit in (1, 100):
        np.testing.assert_allclose(source_prior(scored(unit * ACCURACY)), np.log(ACCURACY / 0.86), atol=1e-12)
    np.testing.assert_allclose(source_prior(scored(losses, False)), -0.4 * np.log(losses / 0.02), atol=1e-12)
    np.testing.assert_allclose(
        source_prior(scored(-losses / 2 - 1)), source_prior(scored(losses / 2 + 1, False))
    )


@pytest.mark.parametrize("higher", [True, False])
@pytest.mark.parametrize("best", [-1e-4, 0, 1e-9, 1e-3, 0.05])
def test_a_best_score_near_zero_leaves_room_for_the_target(best, higher):
    oriented_score = ACCURACY - ACCURACY.max() + best
    found = source_prior(scored(oriented_score if higher else -oriented_score, higher))
    assert found.min() > -1
    assert list(found.argsort()) == list(ACCURACY.argsort())


def test_one_diverged_checkpoint_does_not_flatten_the_others():
    found = source_prior(scored([-500, 0.70, 0.75, 0.78, 0.80]))
    np.testing.assert_allclose(found[1:], np.log(np.array([0.70, 0.75, 0.78, 0.80]) / 0.8), atol=0.02)


@pytest.mark.parametrize("count", [2, 3, 40])
def test_the_trend_is_a_locally_weighted_line(count):
    run, position = scored(np.random.default_rng(0).uniform(0.5, 0.9, count)), np.linspace(0, 1, count)
    width = max(0.1, position[1] / 2)
    expected = [
        np.polyfit(position - at, source_prior(run), 1, w=np.exp(-0.25 * ((position - at) / width) ** 2))[1]
        for at in position
    ]
    np.testing.assert_allclose(trend(run, 0.1), expected, atol=1e-10)


def test_the_trend_of_a_long_run_takes_little_memory():
    run = scored(np.linspace(0.5, 0.9, 3000))
    tracemalloc.start()
    trend(run, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21
