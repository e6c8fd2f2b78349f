"""The benchmark's few-shot learners."""

import copy

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from benchmarks.datasets import accuracy, build, meta_train
from benchmarks.datasets.learners import Maml
from benchmarks.datasets.tasks import WAYS, Classes, draw

LABELS = torch.arange(WAYS)


def patterns(seed, classes=12, noise=0.6):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(classes).repeat(6)
    shapes = torch.rand(classes, 3, 4, 4, generator=generator).repeat_interleave(7, 2).repeat_interleave(7, 3)
    return Classes(shapes[labels] + noise * torch.randn(len(labels), 3, 28, 28, generator=generator), labels)


def gradient_of_plain_loop(model, tasks, second_order):
    model = copy.deepcopy(model).train()
    for support, *queries in tasks:
        weights = dict(model.named_parameters())
        for _ in range(model.training_steps):
            loss = cross_entropy(functional_call(model, weights, support), LABELS)
            slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=second_order)
            weights = {k: w - model.inner_rate * s for (k, w), s in zip(weights.items(), slopes, strict=True)}
        logits = functional_call(model, weights, torch.cat(queries))
        (cross_entropy(logits, LABELS.repeat(len(queries))) / len(tasks)).backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("first_order", [False, True])
def test_the_meta_gradient_is_that_of_a_plain_loop(first_order):
    torch.manual_seed(0)
    model = Maml(filters=4, first_order=first_order).double()
    model.training_steps = 2
    torch.nn.init.normal_(model.head.weight, std=0.3)
    tasks = draw([(patterns(0), 1)], 3, 2, np.random.default_rng(0)).double()
    same, other = (gradient_of_plain_loop(model, tasks, order) for order in (not first_order, first_order))
    cross_entropy(model.solve(tasks).flatten(0, 2), LABELS.repeat(6)).backward()
    ours = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    torch.testing.assert_close(ours, same)
    assert not torch.allclose(ours, other, atol=1e-3)


@pytest.mark.parametrize("learner", ["maml", "prototypes"])
def test_training_helps_on_new_classes_and_leaves_an_ordinary_model(learner):
    model, new, steps = build(learner, 0), patterns(1), []
    before = accuracy(model, new, tasks=10)
    meta_train(model, patterns(0, classes=60), 24, seed=0, every=10, callback=steps.append)
    assert steps == [10, 20, 24]
    assert accuracy(model, new, tasks=10) > before + 0.1
    torch.testing.assert_close(model(new.images[:1]), model(new.images)[:1])


def test_a_trial_is_the_start_of_the_full_training():
    data, full, kept = patterns(0), build("prototypes", 0), {}
    meta_train(full, data, 4, seed=0, every=1, callback=lambda step: kept.update({step: full(data.images)}))
    trial = meta_train(build("prototypes", 0), data, 4, seed=0, stop=2)
    torch.testing.assert_close(trial(data.images), kept[2])


def test_tasks_follow_the_mixture_and_keep_a_class_in_a_column():
    def constant(first):
        labels = torch.arange(first, first + 6).repeat(4)
        return Classes(labels.float().view(-1, 1, 1, 1), labels)

    tasks = draw([(constant(0), 0.25), (constant(100), 0.75)], 8, 2, np.random.default_rng(0)).flatten(2)
    assert (tasks == tasks[:, :1]).all()
    assert sorted((tasks >= 100).sum((1, 2)).tolist()) == [0] * 2 + [15] * 6
