"""The paper's rule and ABE against literal loops, and retention against its formula."""

import itertools

import numpy as np
import pytest
from rules.synthetic import moments, random_run

import neural_coherence as nc


def literal_paper(run, weighted):
    end = run.source_score.argmax()
    time = run.steps / np.median(np.diff(run.steps))
    votes = []
    for layer in range(len(run.layers)):
        best = (0.0, run.steps[end])
        for start, moment in itertools.product(range(end), range(4)):
            window = slice(start, end + 1)
            a, b = (
                np.polyfit(time[window], one[window, layer, moment], 1)[0] for one in (run.source, run.target)
            )
            angle = np.arccos(np.dot([1, a], [1, b]) / np.hypot(1, a) / np.hypot(1, b))
            if a * b < 0:
                best = max(best, (angle * (time[end] - time[start]), run.steps[start]))
        votes.append(best)
    strengths, starts = np.array(votes).T
    stop = np.average(starts, weights=strengths if weighted and strengths.any() else None)
    return np.abs(run.steps - stop)


@pytest.mark.parametrize("method", ["paper", "paper-unweighted"])
@pytest.mark.parametrize("seed", range(12))
def test_paper_is_equations_3_to_5(seed, method):
    run = random_run(seed)
    np.testing.assert_allclose(
        -nc.select_checkpoint(run, method).scores, literal_paper(run, method == "paper"), atol=1e-6
    )


@pytest.mark.parametrize("seed", range(12))
def test_abe_is_the_strongest_anticorrelation(seed):
    run = random_run(seed)
    end = run.source_score.argmax()
    best = (0.0, end)
    for start, layer, moment in itertools.product(range(end), range(len(run.layers)), range(4)):
        pair = (one[start : end + 1, layer, moment] for one in (run.source, run.target))
        best = max(best, (-np.corrcoef(*pair)[0, 1] * (end - start + 1), start))
    assert nc.select_checkpoint(run, "abe").index == best[1]


@pytest.mark.parametrize("method", ["paper", "abe", "retention", "auto"])
@pytest.mark.parametrize("seed", range(4))
def test_a_target_that_follows_the_source_gives_source_validation(seed, method):
    generator = np.random.default_rng(seed)
    same, scores = moments(generator.uniform(0.2, 0.9, (10, 6))), generator.random(10)
    run = nc.Trajectories.from_moments(steps=range(10), source=same, target=same, source_score=scores)
    assert nc.select_checkpoint(run, method).index == scores.argmax()


@pytest.mark.parametrize("method", ["paper", "abe", "auto"])
def test_the_unit_of_time_does_not_matter(method):
    run = random_run(3)
    stretched = nc.Trajectories.from_moments(
        steps=1000 * run.steps, source=run.source, target=run.target, source_score=run.source_score
    )
    assert nc.select_checkpoint(stretched, method).ranking == nc.select_checkpoint(run, method).ranking


@pytest.mark.parametrize("seed", range(6))
def test_retention_is_its_formula(seed):
    generator = np.random.default_rng(seed)
    source, target = generator.uniform(0.05, 0.9, (2, 9, 7))
    accuracy = generator.uniform(0.5, 0.9, 9)
    run = nc.Trajectories.from_moments(
        steps=range(9), source=moments(source, 7), target=moments(target, 7), source_score=accuracy
    )
    expected = np.log(accuracy / accuracy.max()) + 0.25 * np.minimum(
        0, np.log(target / source)[:, -4:].mean(1)
    )
    np.testing.assert_allclose(nc.select_checkpoint(run, "retention").scores, expected)
