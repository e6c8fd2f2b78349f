from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neural_coherence as nc

SIZES = {"a": 3, "b": 40, "c": 7}
DATASETS = {name: [((name, row), row % 2) for row in range(size)] for name, size in SIZES.items()}


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from("abc"), st.floats(0.01, 5), min_size=1), st.integers(1, 200))
def test_shares_are_exact_and_examples_come_equally_often(weights, length):
    items = list(nc.MixedDataset(DATASETS, weights, length))
    seen = Counter(example for example, _ in items)
    assert len(items) == length
    for name, size in SIZES.items():
        times = [seen[name, row] for row in range(size)]
        assert sum(times) == pytest.approx(length * weights.get(name, 0) / sum(weights.values()), abs=1)
        assert max(times) - min(times) <= 1
    backwards = dict(reversed(DATASETS.items())), dict(reversed(weights.items()))
    assert list(nc.MixedDataset(*backwards, length)) == items


def test_every_mixture_is_equally_long_and_shuffled_by_its_seed():
    assert len(nc.MixedDataset(DATASETS, {"a": 1})) == 40
    first, second = (list(nc.MixedDataset(DATASETS, {"a": 1, "b": 1}, seed=seed)) for seed in (0, 1))
    assert first != second
    assert {name for (name, _), _ in first[:10]} == {"a", "b"}


def test_labels_are_shifted_in_the_same_way_for_every_mixture():
    def labels(**weights):
        return {label for _, label in nc.MixedDataset(DATASETS, weights, classes=dict.fromkeys("cba", 2))}

    assert (labels(c=1), labels(a=1, c=1)) == ({4, 5}, {0, 1, 4, 5})


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ({"d": 1}, {}, "'d', which is missing or empty"),
        ({"empty": 1}, {}, "'empty', which is missing or empty"),
        ({"a": 0}, {}, "not all 0"),
        ({"a": float("nan")}, {}, "must be 0 or more"),
        ({"a": 1}, {"length": 0}, "at least 1"),
        ({"a": 1}, {"classes": {"b": 2}}, "no entry for 'a'"),
    ],
)
def test_bad_mixtures(weights, options, message):
    with pytest.raises(nc.CoherenceError, match=message):
        nc.MixedDataset(DATASETS | {"empty": []}, weights, **options)
