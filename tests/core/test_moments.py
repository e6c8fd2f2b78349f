"""The numbers are those of Eq. 1, however the examples are batched, sampled or grouped."""

from itertools import combinations

import numpy as np
import pytest
import torch
from core.small import assert_moments, assert_same_run, counting, equation_1, network, record, rows
from torch import nn

import neural_coherence as nc
from neural_coherence._models.calling import Caller
from neural_coherence._models.layers import Layer
from neural_coherence._models.layout import Layout
from neural_coherence._probe.moments import Moments
from neural_coherence._probe.reducer import Reducer


def layer_by_layer(model: nn.Sequential, inputs: torch.Tensor) -> np.ndarray:
    model.eval()
    return np.array([equation_1(model[: depth + 1](inputs)) for depth in range(len(model))])


def reduced(layers: list[torch.Tensor], batch_size: int, groups: int = 0) -> np.ndarray:
    """The collector alone, given these activations in the place of a model's."""
    named = [Layer(str(index), (None, index), Layout(), one.shape[1]) for index, one in enumerate(layers)]
    moments = Moments(named, Reducer([one.width for one in named]), Caller(nn.Identity(), None), groups)
    moments.start(count := len(layers[0]), batch_size, "target")
    for start in range(0, count, batch_size):
        moments.begin(range(start, min(start + batch_size, count)), None)
        for layer, activations in zip(named, layers, strict=True):
            moments.see(layer.call, (), activations[start : start + batch_size])
        moments.end(None)
    return moments.result()["moments"]


@pytest.mark.parametrize("seed", range(40))
def test_moments_equal_the_dense_equation(seed):
    random = np.random.default_rng(seed)
    count, width, batch = (int(2 ** random.uniform(0, top)) for top in (8, 9, 7))
    scale, offset = 10 ** random.uniform(-6, 6), random.choice([0, 1, 100])
    activations = torch.tensor((random.standard_t(3, (count, width)) + offset) * scale, dtype=torch.float32)
    layers = [
        activations,
        activations[:, :1],
        -2 * activations,
        activations[:, 1:] if width > 1 else activations,
    ]
    assert_moments(reduced(layers, batch, groups=seed % 7), [equation_1(one) for one in layers], 1e-5)


@pytest.mark.parametrize("width", [3 * 224 * 224 * 8, 1_000_003])  # the second is prime
def test_a_very_wide_layer_does_not_drift(width):
    activations = rows(2, width) + 3
    h = activations.double()
    expected = [h.mean(), h.mean(0).square().mean(), h.square().mean()]
    np.testing.assert_allclose(reduced([activations], 2)[0, :3], expected, rtol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 5, 21, 3000])
def test_any_number_of_target_examples(count):
    model, target = network(), rows(count, seed=1) + 1
    run = record(model, rows(8), target)
    assert run.layers == ("0", "1", "2", "3")
    assert_moments(run.target[0], layer_by_layer(model, target))
    kept = target[run.target_domain.kept_rows]
    assert len(kept) == min(count, 512)
    np.testing.assert_allclose(run.target_domain.logits[0], model(kept).detach(), atol=1e-5)
    np.testing.assert_allclose(run.target_domain.features[0], model[:3](kept).detach(), atol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_the_batch_size_changes_nothing(batch_size):
    given = network(), (rows(30), torch.arange(30) % 3), rows(23, seed=1)
    run, whole = record(*given, batch_size=batch_size), record(*given, batch_size=64)
    assert_moments(run.source, whole.source)
    assert_moments(run.target, whole.target)
    assert_moments(run.subset([0, 3, 19]).target, whole.subset([0, 3, 19]).target)
    assert run.source_score == whole.source_score


@pytest.mark.parametrize("count", [1, 3, 7])
def test_the_source_is_the_mean_over_groups_of_the_targets_size(count):
    model, source = network(), rows(7)
    groups = [layer_by_layer(model, source[list(group)]) for group in combinations(range(7), count)]
    assert_moments(record(model, source, rows(count, seed=1)).source[0], np.mean(groups, 0))


def test_a_subset_equals_measuring_those_examples():
    model, source, target = network(), rows(8), rows(9, seed=1)
    whole = record(model, source, target)
    for chosen in ([4], [0, 8], [1, 2, 5, 7], list(range(9))):
        part, alone = whole.subset(chosen), record(model, source, target[chosen])
        assert_moments(part.target, alone.target)
        assert_moments(part.source, alone.source)
        np.testing.assert_allclose(part.target_domain.logits, alone.target_domain.logits, atol=1e-5)


def test_a_subset_of_a_wide_layer_is_close():
    model, source, target = (
        nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU()),
        rows(4, 3, 24, 24),
        rows(6, 3, 24, 24),
    )
    part, alone = record(model, source, target).subset([0, 2, 3]), record(model, source, target[[0, 2, 3]])
    assert_moments(part.target, alone.target, 0.03)


def test_named_targets_share_one_pass_over_the_source(folder):
    targets = {"night": rows(5, seed=1), "fog": rows(2, seed=2)}
    with counting() as measured:
        run = nc.measure(network(), folder, source=rows(8), targets=targets)
    assert (len(measured), run.targets) == (4, ("night", "fog"))
    for name, target in targets.items():
        assert_same_run(run[name], nc.measure(network(), folder, source=rows(8), target=target))


def test_a_sweep_measures_each_checkpoints_own_weights(folder, examples):
    run = nc.measure(network(99), folder, **examples)
    assert_moments(run.target, [layer_by_layer(network(epoch), examples["target"]) for epoch in range(4)])


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"include": "body"}, ["body.0", "body.1", "body.2", "body.3"]),
        ({"include": ["*.1", "head"]}, ["body.1", "head"]),
        ({"exclude": "body"}, ["bodywork", "head"]),
        ({"include": "body", "exclude": "body.[12]"}, ["body.0", "body.3"]),
    ],
)
def test_include_and_exclude(options, layers, examples):
    model = nn.Sequential()
    for name, part in {"body": network(), "bodywork": nn.Tanh(), "head": nn.Linear(3, 2)}.items():
        model.add_module(name, part)
    run, whole = record(model, **examples, **options), record(model, **examples)
    assert list(run.layers) == layers
    np.testing.assert_equal(run.target, whole.target[:, [whole.layers.index(name) for name in layers]])


def test_a_forward_function_decides_what_runs(examples):
    model = nn.ModuleDict({"encoder": network(), "decoder": nn.Linear(3, 4)})
    run = record(model, **examples, forward=lambda model, batch: model["encoder"](2 * batch))
    assert run.layers == tuple(f"encoder.{depth}" for depth in range(4))
    assert_moments(run.target[0], layer_by_layer(model["encoder"], 2 * examples["target"]))


def test_scores_as_a_list_by_step_or_from_labels(folder, examples):
    def scores(**options):
        return nc.measure(network(), folder, **examples | options).source_score

    np.testing.assert_equal(scores(source_score=torch.tensor([1, 4, 2, 3])), [1, 4, 2, 3])
    np.testing.assert_equal(scores(source_score={3: 0.5, 0: 0.25, 1: 0.75}), [0.25, 0.75, np.nan, 0.5])
    source, labels = rows(200), torch.arange(200) % 3
    right = [(network(epoch).eval()(source).argmax(1) == labels).double().mean() for epoch in range(4)]
    np.testing.assert_allclose(scores(source=(source, labels), check_setup=False), right)
    assert scores() is None


@pytest.mark.parametrize(("given", "limit", "measured"), [(64, None, 64), (65, None, 16), (65, 40, 40)])
def test_a_small_source_is_used_whole_and_a_large_one_sampled(given, limit, measured):
    recorder = nc.Recorder(
        nn.Linear(3, 2), source=torch.randn(given, 3), target=torch.randn(5, 3), max_source=limit
    )
    recorder.record(0)
    assert recorder.trajectories.source_domain.count == measured


def test_batch_statistics_in_eval_mode_do_not_make_the_batch_size_matter():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, track_running_stats=False), nn.ReLU())
    given = {"source": torch.randn(16, 3), "target": torch.randn(5, 3)}
    recorders = [nc.Recorder(model, **given, batch_size=size) for size in (2, 64)]
    for recorder in recorders:
        recorder.record(0)
    assert_same_run(*(recorder.trajectories for recorder in recorders))
