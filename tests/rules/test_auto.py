import numpy as np
import pytest
from rules.synthetic import classifier_run, moments

import neural_coherence as nc
from neural_coherence._results.notes import Kind

LABELS = np.arange(5)
RISING = np.linspace(0.80, 0.83, 8)
COLLAPSING = [0.6] * 5 + [0.1] * 3


def leaning_run(scores=RISING, **options):
    """Every checkpoint tells the examples apart, but all except the fifth favour class 0 as well."""
    bias = np.array([6, 7, 6, 8, 0.5, 7, 9, 8])[:, None, None] * np.eye(5)[0]
    lurch = np.random.default_rng(0).normal(0, 1.5, (8, 1, 5)) * (bias > 1).any(-1, keepdims=True)
    return classifier_run(5 * np.eye(5) + bias + lurch, scores, **options)


def from_spreads(target, scores=RISING, **options):
    return nc.Trajectories.from_moments(
        steps=range(8), source=moments([0.6] * 8), target=moments(target), source_score=scores, **options
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scores": 100 * RISING},
        {"scores": 1.5 - RISING, "higher_is_better": False},
        {"labels": LABELS},
    ],
    ids=["accuracy", "per cent", "loss", "labels"],
)
def test_it_finds_the_checkpoint_without_a_bias(options):
    choice = nc.select_checkpoint(leaning_run(**options))
    assert (choice.index, choice.source_val.index) == (4, 7)


def test_without_a_source_score_the_target_still_speaks_for_it():
    assert nc.select_checkpoint(leaning_run(scores=None)).verdict.parts["target"].argmax() == 4


def test_examples_that_truly_share_a_class_do_not_pull_the_pick_early():
    sureness = np.linspace(1, 8, 8)[:, None, None]
    logits = sureness * (np.eye(5)[2] + np.random.default_rng(0).normal(0, 0.05, (8, 5, 5)))
    assert nc.select_checkpoint(classifier_run(logits, RISING)).index >= 6


def test_labels_overrule_a_wrong_consensus():
    labels = np.arange(40) % 2
    logits = np.stack([3 * np.eye(2)[labels if checkpoint == 2 else 1 - labels] for checkpoint in range(8)])
    assert nc.select_checkpoint(classifier_run(logits, RISING)).index == 7
    assert nc.select_checkpoint(classifier_run(logits, RISING, labels)).index == 2


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_examples_and_classes_and_a_logit_offset_change_nothing(seed):
    generator = np.random.default_rng(seed)
    logits, scores = generator.normal(0, 3, (9, 6, 4)), generator.uniform(0.6, 0.8, 9)
    changed = logits[:, generator.permutation(6)][..., generator.permutation(4)] + generator.normal(
        size=(9, 6, 1)
    )
    before, after = (nc.select_checkpoint(classifier_run(one, scores)).scores for one in (logits, changed))
    np.testing.assert_allclose(after, before)


def test_with_moments_alone_it_stops_before_the_target_collapses():
    choice = nc.select_checkpoint(from_spreads(COLLAPSING))
    assert choice.index == 4
    assert set(choice.layers) == {"layer 2", "layer 3", "layer 4", "layer 5"}
    assert sum(choice.layers.values()) == pytest.approx(1)


def test_a_new_head_cares_for_the_first_layers_and_not_the_last():
    deep, shallow = np.full((2, 8, 6), 0.6)
    deep[5:, 2:] = shallow[5:, :2] = 0.1
    assert nc.select_checkpoint(from_spreads(deep), head="new").index == 7
    assert nc.select_checkpoint(from_spreads(shallow), head="new").index == 4


@pytest.mark.parametrize("head", ["reuse", "new"])
def test_one_example_gives_source_validation_and_says_so(head):
    choice = nc.select_checkpoint(from_spreads([0] * 8, np.roll(RISING, 3)), head=head)
    assert choice.index == 2
    assert choice.warnings[0].kind == Kind.NO_EVIDENCE


@pytest.mark.parametrize("head", ["reuse", "new"])
@pytest.mark.parametrize("count", [2, 5, 300])
@pytest.mark.parametrize("low, high", [(0, 1), (-5, -1), (-1, 1), (0, 0)])
@pytest.mark.parametrize("higher_is_better", [True, False])
def test_any_length_and_any_kind_of_score_give_finite_scores(head, count, low, high, higher_is_better):
    generator = np.random.default_rng(count)
    logits, scores = generator.normal(0, 50, (count, 5, 3)), generator.uniform(low, high, count)
    run = classifier_run(logits, scores, higher_is_better=higher_is_better)
    assert np.isfinite(nc.select_checkpoint(run, head=head).scores).all()
