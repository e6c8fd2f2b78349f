import pytest
import torch
from choosing_data.worlds import CANDIDATES, LEVELS, Counted, near, network, train

import neural_coherence as nc
from neural_coherence._results.notes import Kind

TARGET = near("low")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": {"low": CANDIDATES["low"]}}, "Too few candidates to choose from: 1"),
        ({"candidates": list(CANDIDATES.values())}, "must map names to examples"),
        ({"candidates": CANDIDATES | {"none": []}}, "candidate 'none' examples. There are none"),
        ({"candidates": CANDIDATES | {"one": near("mid", 1)}}, "candidate 'one' has one example"),
        ({"candidates": CANDIDATES | {"wide": torch.ones(4, 13)}}, r"candidate 'wide' has \[13\]"),
        ({"target": []}, "target examples. There are none"),
        ({"target": None}, "Pass the target examples"),
        ({"target": TARGET * torch.nan}, "NaN"),
        ({"method": "best"}, "no method 'best'. Choose from: auto"),
        ({"store": __file__}, "Cannot write to the folder"),
        ({"model": "timm:resnet18"}, "are for checkpoints"),
        ({"max_source": 1}, "max_source must be an integer of at least 2"),
        ({"bach_size": 4}, "no option 'bach_size'"),
    ],
)
def test_bad_arguments_fail_before_any_training(change, message):
    counted = Counted()
    with pytest.raises(nc.CoherenceError, match=message):
        nc.select_dataset(counted, **{"candidates": CANDIDATES, "target": TARGET} | change)
    assert not counted.calls


def raising(mixture):
    raise MemoryError("no room")


def diverging(mixture):
    return train(mixture, rate=1e30)


def dying(mixture):
    model = train(mixture)
    torch.nn.init.constant_(model[0].bias, -1e4)
    return model


@pytest.mark.parametrize(
    ("failure", "reason"),
    [(raising, "raised MemoryError: no room"), (diverging, "NaN"), (dying, "every example the same output")],
)
def test_a_failed_candidate_is_named_and_left_out_and_tried_again(failure, reason, tmp_path):
    def flaky(mixture):
        return (failure if "high" in mixture else train)(mixture)

    pick = nc.select_dataset(flaky, CANDIDATES, target=TARGET, store=tmp_path)
    assert pick.ranking == ("low", "mid")
    assert reason in pick.left_out["high"]
    assert any(note.kind == Kind.LEFT_OUT and "high" in note for note in pick.warnings)
    mended = Counted()
    assert len(nc.select_dataset(mended, CANDIDATES, target=TARGET, store=tmp_path).ranking) == 3
    assert mended.calls == [{"high": 1}]


def test_a_line_goes_on_without_a_failed_mixture():
    def flaky(mixture):
        return (diverging if mixture == {"low": 0.5, "high": 0.5} else train)(mixture)

    pick = nc.select_dataset(flaky, CANDIDATES, target=TARGET, method="paper")
    assert (pick.name, list(pick.left_out), len(pick.trials)) == ("low", ["high:0.5+low:0.5"], 8)


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (raising, r"(?s)Too few usable candidates: 0.*no room \(test_bad_input.py, line \d+\)"),
        (lambda mixture: None, "must return the trained torch.nn.Module, not NoneType"),
        (network(), "must be a function"),
        (
            lambda mixture: network(hidden=16 if "high" in mixture else 8),
            r"different architectures: low has 0 \[8, 12\] where high has 0 \[16, 12\]",
        ),
        (lambda mixture: network()[: 3 if "high" in mixture else 2], "different architectures"),
        ({"low": network(), "mid": network()}, "no model trained on 'high' alone"),
        ({"low:1+other:1": network()}, "names no mixture of the candidates"),
        ({"low:-1+mid:2": network()}, "must be 0 or more"),
        ({"low": network(), "low:2": network()}, "name the same mixture"),
        (dict.fromkeys(LEVELS, "missing.pt"), "missing.pt, does not exist"),
        (dict.fromkeys(LEVELS, 3), "needs a model or a path"),
    ],
)
def test_bad_trainers(trainer, message):
    with pytest.raises(nc.CoherenceError, match=message):
        nc.select_dataset(trainer, CANDIDATES, target=TARGET)


def test_one_of_several_targets_must_be_named():
    search = nc.DatasetSearch(train, CANDIDATES, targets={"a": TARGET, "b": TARGET})
    with pytest.raises(nc.CoherenceError, match="target must be one of a, b"):
        search.select()
