"""The rules against their equations, computed plainly from the activations."""

import numpy as np
import pytest
import torch
from choosing_data.worlds import CANDIDATES, examples, train

import neural_coherence as nc

TARGET = examples(-0.7, 48, seed=5)  # as many as a candidate has, so that m2 needs no correction
SETS = {"low": CANDIDATES["low"].tensors[0], "high": CANDIDATES["high"].tensors[0]}


@pytest.fixture(scope="module")
def line():
    torch.manual_seed(0)
    return {f"low:{share}+high:{4 - share}": train({"low": share, "high": 4 - share}) for share in range(5)}


@torch.no_grad()
def moments(model, inputs):
    rows = []
    for layer in model:
        inputs = layer(inputs)
        h = inputs.double().numpy()
        products = h.T @ h / len(h)
        off_diagonal = (products.sum() - products.trace()) / h.shape[1]
        rows.append([h.mean(), (h.mean(0) ** 2).mean(), (h**2).mean(), off_diagonal])
    return np.array(rows)


def margin_of_low(line, method):
    (comparison,) = nc.select_dataset(line, SETS, target=TARGET, method=method).comparisons
    return comparison.margin * (1 if comparison.winner == "low" else -1)


def minus_angle(source, target):
    ours, theirs = (np.array([1, np.polyfit(range(5), values, 1)[0]]) for values in (source, target))
    return -np.arccos(min(1, ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)))


@pytest.mark.parametrize(
    ("method", "coherence"), [("paper", minus_angle), ("pearson", lambda x, y: np.corrcoef(x, y)[0, 1])]
)
def test_equation_6(line, method, coherence):
    low, high, target = (
        np.array([moments(model, inputs).ravel() for model in line.values()]).T
        for inputs in (*SETS.values(), TARGET)
    )
    expected = np.mean(list(map(coherence, low, target))) - np.mean(list(map(coherence, high, target)))
    assert margin_of_low(line, method) == pytest.approx(expected, 1e-4)


def test_nearest(line):
    def signature(inputs):
        m1, _, m3, m4 = np.concatenate([moments(model, inputs) for model in list(line.values())[::4]]).T
        return np.concatenate([m1 / np.sqrt(m3), np.log(1 + m4 / m3)])

    low, high, target = map(signature, (*SETS.values(), TARGET))
    expected = ((abs(high - target) - abs(low - target)) / (abs(high - low) / 2 + 0.01)).mean()
    assert margin_of_low(line, "nearest") == pytest.approx(expected, 1e-4)
