import copy
import pickle

import pytest
import torch
from shifts.patterns import FIVE, NORMS, SOURCE, UNSEEN, accuracy, fit, hazy, images, trained
from torch import nn

import neural_coherence as nc


def aligned(model, alignment):
    alignment.apply(twin := copy.deepcopy(model))
    return twin


@pytest.mark.parametrize("norm", NORMS)
def test_five_examples_win_back_accuracy_on_others(norm):
    model = trained(norm)
    alignment = nc.align(model, source=SOURCE, target=FIVE)
    before, after = (accuracy(one, hazy(UNSEEN[0]), UNSEEN[1]) for one in (model, aligned(model, alignment)))
    assert after > before + 0.15
    assert alignment.diagnosis.shifted
    assert alignment.changes


def test_the_model_is_left_as_it_was_found():
    model = trained().train()
    state, addresses = copy.deepcopy(model.state_dict()), [one.data_ptr() for one in model.parameters()]
    generator = torch.get_rng_state()
    assert nc.align(model, source=SOURCE, target=FIVE).weights
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [one.data_ptr() for one in model.parameters()] == addresses
    assert model.training
    assert torch.equal(generator, torch.get_rng_state())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_no_labels_are_used():
    model = trained()
    expected = nc.align(model, source=SOURCE, target=FIVE).weights
    found = nc.align(model, source=SOURCE[0], target=(FIVE, torch.zeros(5, dtype=torch.long))).weights
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("count", [1, 5, 20, 300])
@pytest.mark.parametrize("share_of_one_class", [0, 0.7, 1])
def test_source_examples_align_nothing_whatever_their_classes(count, share_of_one_class):
    labels = torch.where(torch.arange(count) < share_of_one_class * count, 2, torch.arange(count) % 6)
    alignment = nc.align(trained(), source=SOURCE, target=images(count, 7, labels)[0])
    assert not alignment.weights
    assert "Aligned    nothing" in str(alignment)


def test_one_class_under_a_harmless_shift_is_not_erased():
    alignment = nc.align(trained(), source=SOURCE, target=1.6 * images(20, 7, torch.full((20,), 2))[0])
    assert alignment.diagnosis.shifted
    assert not alignment.weights
    assert [note.kind for note in alignment.notes] == ["not_aligned"]


def test_the_predictions_are_those_of_the_aligned_model():
    model = trained()
    alignment = nc.align(model, source=SOURCE, target=FIVE)
    assert alignment.predicted == tuple(map(str, aligned(model, alignment)(FIVE).argmax(1).tolist()))
    assert sum(alignment.distances.values()) < sum(alignment.diagnosis.distances.values())


def test_the_batch_size_changes_nothing():
    one, other = (nc.align(trained(), source=SOURCE, target=FIVE, batch_size=size) for size in (3, 64))
    torch.testing.assert_close(one.weights, other.weights, atol=1e-2, rtol=1e-2)


def test_it_applies_once_and_only_to_its_own_weights():
    model = trained()
    alignment = pickle.loads(pickle.dumps(nc.align(model, source=SOURCE, target=FIVE)))
    alignment.apply(nn.DataParallel(model))
    for other in (model, trained(epoch=5), nn.Linear(2, 2)):
        state = copy.deepcopy(other.state_dict())
        with pytest.raises(nc.CoherenceError, match="made for other weights"):
            alignment.apply(other)
        torch.testing.assert_close(other.state_dict(), state)


def test_excluded_layers_stay():
    weights = nc.align(trained(), source=SOURCE, target=FIVE, exclude="0").weights
    assert weights
    assert not any(key.startswith("0.") for key in weights)


def test_a_model_without_class_scores_is_left_alone_with_the_reason():
    alignment = nc.align(trained()[:4], source=SOURCE[0], target=FIVE)
    assert alignment.diagnosis.shifted
    assert not alignment.weights
    assert [note.kind for note in alignment.notes] == ["not_aligned"]


def test_too_few_source_examples_are_refused():
    with pytest.raises(nc.CoherenceError, match="takes 32 source examples, and there are 12"):
        nc.align(trained(), source=SOURCE[0][:12], target=FIVE)


def rows(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (count,), generator=generator)
    return torch.randn(count, 12, generator=generator) + 2.5 * torch.eye(12)[labels], labels


def tones(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels, time = torch.randint(4, (count,), generator=generator), torch.arange(96)
    waves = torch.sin((0.4 + 0.6 * labels[:, None]) * time + 6 * torch.rand(count, 1, generator=generator))
    return (waves + 0.5 * torch.randn(count, 96, generator=generator))[:, None], labels


@pytest.mark.parametrize(
    ("examples", "layers", "shift"),
    [
        (
            rows,
            lambda: [nn.Linear(12, 32), nn.LayerNorm(32), nn.ReLU()],
            lambda x: x + torch.linspace(-6, 6, 12),
        ),
        (
            rows,
            lambda: [nn.Linear(12, 32), nn.RMSNorm(32), nn.ReLU()],
            lambda x: x + torch.linspace(-6, 6, 12),
        ),
        (
            tones,
            lambda: [
                nn.Conv1d(1, 32, 9),
                nn.BatchNorm1d(32),
                nn.ReLU(),
                nn.AdaptiveAvgPool1d(1),
                nn.Flatten(),
            ],
            lambda x: 0.2 * x + 0.6,
        ),
    ],
    ids=["table with LayerNorm", "table with RMSNorm", "audio"],
)
def test_other_kinds_of_data(examples, layers, shift):
    model = fit(nn.Sequential(*layers(), nn.Linear(32, 4)), *examples(768, 0))
    alignment = nc.align(model, source=examples(256, 1), target=shift(examples(20, 2)[0]))
    inputs, labels = examples(400, 3)
    assert (
        accuracy(aligned(model, alignment), shift(inputs), labels)
        > accuracy(model, shift(inputs), labels) + 0.1
    )
