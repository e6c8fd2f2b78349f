"""Tensors, lists, dicts, Datasets, DataLoaders and iterables."""

import copy
import itertools
import pickle
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils import data

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, frozen, read, read_examples
from neural_coherence._examples.listing import spread

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
X = torch.arange(120.0).view(40, 3)
Y = torch.arange(40) % 4
ALL = slice(None)


def examples_of(given, model=None, **options):
    return read_examples(given, Preprocessing(model or nn.Identity()), role="source", **options)


class Stream(data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Augmenting(data.Dataset):
    def __init__(self):
        self.reads = []

    def __len__(self):
        return 100

    def __getitem__(self, index):
        self.reads.append(index)
        return torch.rand(2) + np.random.rand() + random.random()


@quick
@given(limit=st.integers(1, 50), batch_size=st.integers(1, 9))
def test_every_container_gives_the_same_sample(limit, batch_size):
    pairs = data.TensorDataset(X, Y)
    containers = [
        (X, Y),
        [X, Y.tolist()],
        (X.double().numpy(), Y.numpy()),
        (list(X), Y),
        (X.tolist(), Y.tolist()),
        pairs,
        list(pairs),
        iter(pairs),
        [(x.tolist(), int(y)) for x, y in pairs],
        data.DataLoader(pairs, batch_size, shuffle=True, drop_last=True),
        data.DataLoader(pairs, batch_size, collate_fn=lambda items: data.default_collate(items)),
        data.DataLoader(Stream(pairs), batch_size),
        data.DataLoader(Stream(data.DataLoader(pairs, batch_size)), batch_size=None),
        pd.DataFrame(X.numpy()).assign(label=Y.numpy()),
    ]
    positions = list(spread(40, limit))
    read = [examples_of(container, limit=limit) for container in containers]
    for examples in read:
        assert torch.equal(examples.batch(ALL), X[positions])
        assert (examples.labels, examples.total) == (tuple(Y[positions].tolist()), 40)
    assert {examples.digest for examples in read} == {examples_of((X, Y)).sample(limit).digest}


@quick
@given(total=st.integers(1, 10**7), limit=st.integers(1, 300))
def test_a_sample_is_distinct_ascending_and_in_range(total, limit):
    positions = list(spread(total, limit))
    assert positions == sorted(set(positions))
    assert len(positions) == min(total, limit)
    assert 0 <= positions[0] <= positions[-1] < total


def test_a_sample_is_fooled_by_neither_sorted_nor_periodic_classes():
    positions = spread(5000, 500)
    assert set(Counter(position // 500 for position in positions).values()) == {50}
    assert min(Counter(position % 10 for position in positions)[label] for label in range(10)) > 30


def test_only_the_sample_is_decoded_and_only_once():
    dataset = Augmenting()
    examples = examples_of(data.DataLoader(dataset, 8, shuffle=True), limit=5)
    first = examples.batch(ALL).clone()
    examples.batch(ALL).zero_()
    assert torch.equal(examples.batch(ALL), first)
    assert dataset.reads == list(spread(100, 5))


@pytest.mark.parametrize("fails", [False, True])
def test_reading_repeats_and_leaves_the_generators_alone(fails):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    digest = examples_of(Augmenting()).digest
    Augmenting()[0]
    before = states()
    if fails:
        with pytest.raises(CoherenceError):
            examples_of([torch.ones(2), None])
    else:
        assert examples_of(Augmenting()).digest == digest
    assert states() == before


def test_a_loader_is_read_through_its_index_set_without_touching_its_generator():
    generator = torch.Generator().manual_seed(1)
    state = generator.get_state()
    subset = data.SubsetRandomSampler([9, 2, 30], generator)
    for loader in (data.DataLoader(X, 2, sampler=subset), data.DataLoader(X, batch_sampler=[[30, 2], [9]])):
        assert torch.equal(examples_of(loader).batch(ALL), X[[2, 9, 30]])
    assert len(examples_of(data.DataLoader(X, 2, shuffle=True, generator=generator))) == 40
    assert torch.equal(generator.get_state(), state)


def test_later_changes_to_the_input_are_not_seen_but_change_the_digest():
    inputs = X.clone()
    examples = examples_of(inputs)
    inputs[7, 1] += 1
    assert torch.equal(examples.batch([7, 0]), X[[7, 0]])
    assert len({e.digest for e in (examples, examples_of(inputs), examples_of((X, Y)))}) == 3


def test_a_large_set_lives_in_a_file_and_can_still_be_copied(monkeypatch):
    monkeypatch.setattr(frozen, "MEMORY_BYTES", 100)
    examples = examples_of(X)
    assert isinstance(examples._buffer, np.memmap)
    for twin in (examples, copy.deepcopy(examples), pickle.loads(pickle.dumps(examples))):
        assert torch.equal(twin.batch(ALL), X)


@pytest.mark.parametrize("bound", [("MAX_STREAMED", 30), ("MAX_STREAMED_BYTES", 30 * 12 - 1)])
def test_an_endless_iterable_is_cut(monkeypatch, bound):
    monkeypatch.setattr(read, "MAX_HELD", 10)
    monkeypatch.setattr(read, *bound)
    examples = examples_of(itertools.cycle(X), limit=4)
    assert (len(examples), examples.total) == (4, 30)
    assert "first 30" in examples.notes[0]


@pytest.mark.parametrize(
    ("inputs", "dtype"),
    [
        (np.ones((2, 3)), torch.float32),
        (np.ones((2, 3), ">f2"), torch.float32),
        (np.ones((2, 3), np.uint16), torch.int64),
        (np.ones((2, 3), ">i4"), torch.int32),
        (torch.ones(2, 3, dtype=torch.float64), torch.float64),
        (torch.ones(3, 2, dtype=torch.bfloat16, requires_grad=True).T, torch.bfloat16),
        (torch.ones(1, 1, dtype=torch.bool).expand(2, 3), torch.bool),
    ],
)
def test_types(inputs, dtype):
    torch.testing.assert_close(examples_of(inputs).batch(ALL), torch.ones(2, 3, dtype=dtype))


@pytest.mark.parametrize("container", [list, tuple])
def test_two_examples_are_not_taken_for_inputs_and_labels(container):
    examples = examples_of(container([torch.ones(3, 4, 4), torch.zeros(3, 4, 4)]))
    assert (examples.batch(ALL).shape, examples.labels) == ((2, 3, 4, 4), None)


@pytest.mark.parametrize("labels", [Y.float(), Y.repeat(3, 1).T, Y - 1, Y.float()[:, None]])
def test_only_one_class_an_example_is_a_label(labels):
    examples = examples_of((X, labels))
    assert examples.labels is None
    assert torch.equal(examples.batch(ALL), X)


def test_the_second_of_three_parts_is_not_a_label():
    examples = examples_of([(x, 16_000, 1) for x in X])
    assert examples.labels is None
    assert "only the first is used" in examples.notes[0]


def test_classes_are_those_of_the_whole_set():
    examples = examples_of([(x, f"c{index:02}") for index, x in enumerate(X)], limit=2)
    assert examples.classes == tuple(f"c{index:02}" for index in range(40))
    assert examples.sample(1).classes == examples.classes


def test_a_dict_keeps_its_keys_and_loses_its_labels():
    examples = examples_of({"pixel_values": X, "labels": Y, "name": ["a"] * 40})
    assert examples.batch(ALL).keys() == {"pixel_values"}
    assert examples.labels == tuple(Y.tolist())


@quick
@given(st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=6), min_size=3, max_size=6))
def test_sequences_are_padded_on_the_right_however_they_came(sequences):
    sequences = [*sequences, [5] * 7]
    model = nn.Embedding(101, 2, padding_idx=100)
    ids = torch.tensor([[0] * (9 - len(sequence)) + sequence for sequence in sequences])
    forms = [
        sequences,
        [torch.tensor(sequence) for sequence in sequences],
        {"input_ids": sequences},
        [{"input_ids": torch.tensor([sequence])} for sequence in sequences],
        {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids},
    ]
    longest = max(map(len, sequences[:2]))
    expected = torch.tensor([sequence + [100] * (longest - len(sequence)) for sequence in sequences[:2]])
    for form in forms:
        examples = examples_of(form, model)
        wanted = {"input_ids": expected, "attention_mask": (expected != 100).long()}
        torch.testing.assert_close(examples.batch([0, 1]), wanted)
        assert examples.labels is None


def test_a_mask_along_another_axis_is_left_alone():
    batch = {"input_features": torch.ones(2, 4, 3), "attention_mask": torch.tensor([[1, 1, 0], [1, 0, 0]])}
    torch.testing.assert_close(examples_of(batch).batch(ALL), batch)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([], "There are none"),
        ({}, "There are none"),
        (iter([]), "There are none"),
        (torch.ones(0, 3), "There are none"),
        (None, "not NoneType"),
        (torch.tensor(1.0), "one row for each example"),
        (torch.tensor([[1.0], [torch.nan]]), "example 1 is unreadable: it holds NaN"),
        ([torch.ones(2), torch.ones(2), torch.ones(3)], r"example 2 is float32 \[3\], but example 0"),
        ([torch.ones(3, 4, 4), torch.ones(3, 5, 5)], "one shape"),
        ([{"a": torch.ones(2)}, {"b": torch.ones(2)}], "b float32"),
        ((X, Y[:3]), "'inputs': 40, 'labels': 3"),
        ({"input_ids": [[1, 2]], "attention_mask": [[0, 0]]}, "it is empty"),
        ([object()], "not this object"),
        (data.Subset(X, [99]), "example 0 raised IndexError"),
        (data.DataLoader(X, collate_fn=lambda items: items[0]), "3 rows of one example"),
    ],
)
def test_bad_input_is_named(bad, message):
    with pytest.raises(CoherenceError, match=f"source examples.*{message}"):
        examples_of(bad)
