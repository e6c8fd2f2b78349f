"""Small models that are each awkward in one way."""

import random

import numpy as np
import pytest
import torch
from core.small import assert_moments, batch_sizes, equation_1, network, record, rows, save_run, sentences
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import neural_coherence as nc


class Wired(nn.Module):
    """Named parts, and a function that connects them."""

    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.wiring(self, x)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_layers(model, target, expected, **options):
    """`expected` gives each layer's activations, examples first."""
    for batch_size in (1, 2, 64):
        run = record(model, target.flip(0) + 1, target, batch_size=batch_size, **options)
        assert list(run.layers) == list(expected)
        assert_moments(run.target[0], [equation_1(h) for h in expected.values()])


def test_an_in_place_relu_does_not_change_the_layer_before():
    model, x = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True)), rows(5)
    assert_layers(model, x, {"0": model[0](x), "1": model(x)})


def test_a_model_that_overwrites_its_input_sees_the_same_examples_every_time():
    model, x = Wired(lambda m, x: m.a(x.mul_(2)), a=nn.Linear(4, 6)), rows(5)
    assert_layers(model, x, {"a": model.a(2 * x)})
    assert torch.equal(x, rows(5))


def test_each_call_of_a_module_is_a_layer():
    model, x = Wired(lambda m, x: m.a(m.a(m.a(x))), a=nn.Linear(4, 4)), rows(5)
    assert_layers(model, x, {"a": model.a(x), "a#2": model.a(model.a(x)), "a#3": model(x)})


def test_modules_that_compute_nothing_do_not_vote():
    idle = nn.Identity(), nn.Dropout(), Lambda(lambda x: x.transpose(1, 2)), nn.Flatten()
    model, x = nn.Sequential(nn.Conv1d(2, 3, 1), *idle), rows(5, 2, 4)
    assert_layers(model, x, {"0": model[0](x)})


def test_attention_is_one_layer():
    model = Wired(lambda m, x: m.a(x, x, x)[0], a=nn.MultiheadAttention(4, 2, batch_first=True))
    assert_layers(model, x := rows(5, 3, 4), {"a": model(x)})


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_a_parametrized_module_is_one_layer(name):
    model = nn.Sequential(getattr(nn.utils.parametrizations, name)(nn.Linear(4, 5))).eval()
    assert_layers(model, x := rows(5), {"0": model(x)})


@pytest.mark.parametrize("length", [2, 3, 5])  # as many as the examples of some pass
def test_a_sequence_first_layer(length):
    model, x = Wired(lambda m, x: m.a(x.transpose(0, 1))[0], a=nn.GRU(4, 3)), rows(5, length, 4)
    assert_layers(model, x, {"a": model(x).transpose(0, 1)})


@pytest.mark.parametrize("parts_first", [False, True])
def test_parts_of_an_example_along_the_batch_axis(parts_first):
    model = Wired(
        lambda m, x: m.a((x.transpose(0, 1) if parts_first else x).reshape(-1, 4)), a=nn.Linear(4, 3)
    )
    assert_layers(model, x := rows(5, 6, 4), {"a": model.a(x)})


@pytest.mark.parametrize("length", [2, 3])
def test_position_embeddings_are_no_layer(length):
    model = Wired(lambda m, x: m.a(x + m.place(torch.arange(length))), place=nn.Embedding(3, 4), a=nn.Tanh())
    assert_layers(model, x := rows(5, length, 4), {"a": model(x)})


def test_tuples_mappings_integers_and_channels_last():
    parts = {
        "conv": nn.Conv2d(2, 3, 1).to(memory_format=torch.channels_last),
        "pair": Lambda(lambda x: (None, x.sin(), x)),
        "named": Lambda(lambda x: {"hidden": x.cos(), "other": x}),
        "index": Lambda(lambda x: x.argmax(1)),
    }

    def wiring(m, x):
        h = m.conv(x.contiguous(memory_format=torch.channels_last))
        return m.pair(h), m.named(h), m.index(h)

    h = parts["conv"](x := rows(5, 2, 4, 3))
    assert_layers(Wired(wiring, **parts), x, {"conv": h, "pair": h.sin(), "named": h.cos()})


def test_a_sparse_argument():
    links = torch.eye(4).flip(0).to_sparse()
    model = Wired(lambda m, x: m.a(links, x), a=Lambda(lambda links, x: (links @ x.T).T))
    assert_layers(model, x := rows(5), {"a": x.flip(1)})


def test_a_model_that_is_a_single_module():
    model = nn.Linear(4, 3)
    assert_layers(model, x := rows(5), {"Linear": model(x)})


def test_squeeze_drops_no_example():
    model, x = Wired(lambda m, x: m.b(m.a(x).squeeze()), a=nn.Linear(4, 6), b=nn.Linear(6, 3)), rows(5)
    run = record(model, (rows(7), torch.arange(7) % 3), x, batch_size=2)
    np.testing.assert_allclose(run.target_domain.logits[0], model(x).detach(), atol=1e-6)
    np.testing.assert_allclose(run.target_domain.features[0], model.a(x).detach(), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_do_not_overflow(dtype):
    model, x = nn.Sequential(nn.Linear(4, 500), nn.ReLU()).to(dtype), 3000 * rows(5)
    run = record(model, x, x, batch_size=5)
    assert run.target[0, 0, 2] > torch.finfo(torch.float16).max
    assert_moments(run.target[0], [equation_1(model[0](x.to(dtype))), equation_1(model(x.to(dtype)))])


def test_autocast_around_the_call_changes_nothing(examples):
    with torch.autocast("cpu"):
        inside = record(network(), **examples)
    np.testing.assert_equal(inside.target, record(network(), **examples).target)


@pytest.mark.parametrize("where", ["whole", "part", "in place"])
def test_a_warm_compiled_model(where, examples):
    plain, model = record(network(), **examples), network().eval()
    if where == "whole":
        model = torch.compile(model, backend="eager")
    elif where == "part":
        model[0] = torch.compile(model[0], backend="eager")
    else:
        model.compile(backend="eager")
    with torch.no_grad():
        model(examples["target"])
    run = record(model, **examples)
    assert run.layers == plain.layers
    np.testing.assert_equal(run.target, plain.target)


def test_data_parallel_is_unwrapped(examples):
    assert record(nn.DataParallel(network()), **examples).layers == ("0", "1", "2", "3")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("freeze", [torch.jit.script, lambda model: torch.jit.trace(model, rows(2))])
def test_torchscript_is_an_error(freeze, examples):
    with pytest.raises(nc.CoherenceError, match=r"No layer .* fired.*traced or scripted"):
        record(freeze(network().eval()), **examples)


@pytest.mark.parametrize(
    "noise",
    [torch.randn_like, lambda x: torch.tensor(np.random.randn(*x.shape)).float(), lambda x: random.random()],
)
def test_a_model_that_is_random_in_eval_mode_repeats(noise, examples):
    model = Wired(lambda m, x: m.a(x + noise(x)), a=nn.Linear(4, 3))
    first = record(model, **examples)
    torch.rand(1), np.random.rand(), random.random()
    np.testing.assert_equal(record(model, **examples).target, first.target)


def test_a_layer_that_runs_for_some_examples_only_is_named(tmp_path):
    model = Wired(lambda m, x: m.b(m.a(x) if x.mean() < 5 else x), a=nn.Tanh(), b=nn.Linear(4, 2))
    folder = save_run(tmp_path / "run", [0, 1], lambda _: model)
    with pytest.raises(nc.CoherenceError, match=r"Layer a cannot be followed on the target.*exclude"):
        nc.measure(model, folder, source=rows(6), target=rows(5) + 10)
    assert record(model, rows(6), rows(5) + 10, exclude="a").layers == ("b",)


class Text(nn.Module):
    """An embedding, and one layer that mixes tokens."""

    def __init__(self, mixer, wiring):
        super().__init__()
        self.embed, self.mixer, self.wiring = nn.Embedding(30, 4), mixer, wiring

    def forward(self, tokens, attention_mask=None):
        mask = torch.ones_like(tokens) if attention_mask is None else attention_mask
        return self.wiring(self.mixer, self.embed(tokens), mask)


def encoder(batch_first):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=batch_first)
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=batch_first)


def packed(lstm, x, mask):
    return lstm(pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False))


# Each gives a mixer, its wiring, and whether padding leaves its real tokens alone.
TEXT_MODELS = {
    "lstm": lambda: (nn.LSTM(4, 4, batch_first=True), lambda m, x, _: m(x), True),
    "packed lstm": lambda: (nn.LSTM(4, 2, bidirectional=True), packed, True),
    "backward lstm": lambda: (
        nn.LSTM(4, 2, batch_first=True, bidirectional=True),
        lambda m, x, _: m(x),
        False,
    ),
    "convolution": lambda: (nn.Conv1d(4, 4, 3, padding=1), lambda m, x, _: m(x.mT), False),
    "pooled with padding": lambda: (nn.Linear(4, 4), lambda m, x, _: m(x.mean(1)), False),
    "one score a token": lambda: (nn.Linear(4, 1), lambda m, x, _: m(x).squeeze(-1), True),
    "encoder": lambda: (encoder(True), lambda m, x, mask: m(x, src_key_padding_mask=mask == 0), True),
    "sequence first": lambda: (
        encoder(False),
        lambda m, x, mask: m(x.transpose(0, 1), src_key_padding_mask=mask == 0),
        True,
    ),
}


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.parametrize("longest", [2, 3, 4, 9])  # the width is 4, and so is the batch size
def test_padding_never_counts(name, longest):
    mixer, wiring, can_batch = TEXT_MODELS[name]()
    model, source = Text(mixer, wiring), sentences(longest, 1, 2)
    target = sentences(1, longest, 2, longest - 1, 2, seed=1)
    alone = record(model, source, target, batch_size=1)
    with batch_sizes() as sizes:
        run = record(model, source, target, batch_size=4)
    assert run.layers == alone.layers and len(run.layers) >= 2
    assert_moments(run.target, alone.target)
    assert_moments(run.source, alone.source)
    means = torch.stack([model.embed(one["input_ids"]).mean(0) for one in target])
    assert_moments(run.target[0, 0], equation_1(means))
    assert sizes == {4 if can_batch else 1}


def test_a_recurrent_layer_is_the_mean_of_its_real_tokens():
    model, target = Text(*TEXT_MODELS["packed lstm"]()[:2]), sentences(3, 7, 5)
    means = [model.mixer(model.embed(one["input_ids"]))[0].mean(0) for one in target]
    assert_moments(record(model, sentences(4, 2), target).target[0, 1], equation_1(torch.stack(means)))


def test_bare_token_ids_are_sequences_whether_or_not_their_lengths_agree():
    model, source, target = Text(*TEXT_MODELS["lstm"]()[:2]), sentences(6, 6, 6), sentences(3, 5, seed=1)
    bare = record(model, torch.stack([one["input_ids"] for one in source]), [t["input_ids"] for t in target])
    named = record(model, source, target)
    assert_moments(bare.source, named.source)
    assert_moments(bare.target, named.target)


def test_a_tables_categories_are_no_sequence():
    model, x = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(6, 2)), torch.randint(8, (5, 3))
    assert_layers(model, x, {"0": model[0](x), "2": model(x)})


def test_a_padding_mask_in_torchs_convention():
    x, lengths = rows(4, 4, 4), torch.tensor([4, 1, 3, 2])
    batch = {"src": x, "src_key_padding_mask": torch.arange(4) >= lengths[:, None]}
    model = encoder(True).eval()
    means = [model(one[None, :length])[0].mean(0) for one, length in zip(x, lengths, strict=True)]
    assert_moments(record(model, batch, batch).target[0, -1], equation_1(torch.stack(means)))
