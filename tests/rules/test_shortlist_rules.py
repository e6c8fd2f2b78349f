import numpy as np
import pytest
from rules.synthetic import classifier_run, random_run
from scipy.stats import entropy, multivariate_normal

import neural_coherence as nc
from neural_coherence._rules.checkpoints import outputs, transferability

RIVALS = ["entropy", "nuclear-norm", "rankme", "target-val", "nce", "parc", "logme"]
LABELS = np.arange(12) % 4
SCORES = np.linspace(0.5, 0.8, 12)


def run_with_one_good_checkpoint(good):
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 0.1, (12, 12, 4)) + np.eye(4)[0]
    logits[good] += 6 * np.eye(4)[LABELS] - np.eye(4)[0]
    return classifier_run(logits, SCORES, LABELS)


@pytest.mark.parametrize("method", RIVALS)
def test_each_finds_the_one_checkpoint_that_separates_the_classes(method):
    assert nc.select_checkpoint(run_with_one_good_checkpoint(9), method).index == 9


@pytest.mark.parametrize("method", RIVALS)
def test_a_checkpoint_that_is_poor_on_the_source_does_not_compete(method):
    assert nc.select_checkpoint(run_with_one_good_checkpoint(2), method).index >= 9


@pytest.mark.parametrize("method", RIVALS)
def test_moments_alone_are_not_enough(method):
    with pytest.raises(nc.UndefinedRuleError, match=f"{method} is undefined here: it needs"):
        nc.select_checkpoint(random_run(0), method)


@pytest.mark.parametrize(
    "method, labels, head, cause",
    [
        ("target-val", None, "reuse", "labelled target examples"),
        ("entropy", None, "new", "own head"),
        ("parc", np.arange(4), "reuse", "share a label"),
    ],
)
def test_the_error_names_what_is_missing(method, labels, head, cause):
    run = classifier_run(np.random.default_rng(0).normal(size=(12, 4, 4)), SCORES, labels)
    with pytest.raises(nc.UndefinedRuleError, match=cause):
        nc.select_checkpoint(run, method, head=head)


def test_ties_go_to_source_validation():
    run = classifier_run(np.tile(np.eye(4)[LABELS], (12, 1, 1)), np.roll(SCORES, 5), LABELS)
    assert nc.select_checkpoint(run, "target-val").index == 4


@pytest.mark.parametrize("seed", range(4))
def test_scores_equal_their_definitions(seed):
    values = np.random.default_rng(seed).normal(size=(12, 4))
    probabilities = np.exp(values) / np.exp(values).sum(1, keepdims=True)
    joint = np.eye(4)[values.argmax(1)].T @ np.eye(4)[LABELS]
    assert outputs.confidence(values[None]) == pytest.approx(-entropy(probabilities, axis=1).mean())
    assert outputs.nuclear_norm(values[None]) == pytest.approx(np.linalg.norm(probabilities, "nuc"))
    assert outputs.effective_rank(values[None]) == pytest.approx(np.exp(entropy(np.linalg.svdvals(values))))
    conditional = entropy(joint.ravel()) - entropy(joint.sum(1))
    assert transferability.negative_conditional_entropy(values[None], LABELS) == pytest.approx(-conditional)


def test_logme_is_the_best_gaussian_evidence():
    features = np.random.default_rng(0).normal(size=(12, 3)) + np.eye(3)[LABELS % 3]
    kernel = features @ features.T / (features**2).sum(1).mean()

    def evidence(wanted, ratio):
        shape = np.eye(12) + ratio * kernel
        noise = wanted @ np.linalg.solve(shape, wanted) / 12
        return multivariate_normal(cov=noise * shape).logpdf(wanted) / 12

    best = [
        max(evidence(wanted, ratio) for ratio in transferability.RATIOS) for wanted in np.eye(4)[LABELS].T
    ]
    assert transferability.log_evidence(features[None], LABELS) == pytest.approx(np.mean(best))
