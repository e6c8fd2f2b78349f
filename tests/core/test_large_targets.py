"""Many examples and many classes: a fair sample, in little more memory than the result."""

import tracemalloc

import numpy as np
from core.small import network, rows, save_run
from torch import nn

import neural_coherence as nc


def test_predictions_are_kept_for_a_sample_of_the_whole_set_with_their_own_labels(folder):
    inputs = rows(3000)
    labels = network(3).eval()(inputs).argmax(1)
    order = labels.argsort()
    nc.measure(network(), folder, source=rows(8), target=(inputs[order], labels[order])).save("a.ncoh")
    run = nc.load("a.ncoh")
    shares = np.bincount(run.target_domain.kept_labels) / 512
    np.testing.assert_allclose(shares, labels.bincount() / 3000, atol=0.005)
    for part in (run, run.subset([1, 4, 7])):
        assert nc.select_checkpoint(part, "target-val").scores[3] == 1
    choice = nc.select_checkpoint(run)
    assert choice.verdict.examples == 512 and "512" in str(choice)


def test_wide_predictions_are_held_once(tmp_path):
    def build(_):
        return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2000))

    folder, given = save_run(tmp_path / "wide", range(16), build), {"source": rows(8), "target": rows(512)}
    tracemalloc.start()
    try:
        run = nc.measure(build(0), folder, **given, store="a.ncoh", only_for="auto")
        nc.select_checkpoint(run)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert run.target_domain.logits.shape == (16, 512, 2000)
    assert peak < 1.6 * run.target_domain.logits.nbytes
