"""A sweep for one rule skips what that rule does not read, and gives the same answer."""

import numpy as np
import pytest
import torch
from torch import nn

import neural_coherence as nc
from neural_coherence._rules.checkpoints import RULES


@pytest.fixture
def sweep(tmp_path):
    torch.manual_seed(0)
    source, target = torch.randn(12, 4), (torch.randn(6, 4), torch.tensor([0, 0, 1, 1, 2, 2]))

    def measure(*tail, **options):
        for step in range(8):
            torch.manual_seed(step)
            model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3), *tail)
            torch.save(model.state_dict(), tmp_path / f"step-{step}.pt")
        scores = np.linspace(0.7, 0.72, 8)
        return nc.measure(model, tmp_path, source=source, target=target, source_score=scores, **options)

    return measure


@pytest.mark.parametrize(("method", "head"), [*((method, "reuse") for method in RULES), ("auto", "new")])
def test_the_selection_is_that_of_a_full_sweep(sweep, method, head):
    runs = sweep(), sweep(only_for=method, head=head)
    full, narrow = (nc.select_checkpoint(run, method, head=head).to_dict() for run in runs)
    assert narrow == full


def test_auto_skips_the_source_of_a_classifier_only(sweep):
    assert sweep(nn.LayerNorm(3), only_for="auto").source.shape == (8, 4, 4)
    with pytest.raises(nc.CoherenceError, match="without only_for"):
        nc.select_checkpoint(sweep(only_for="auto"), "paper")


def test_narrow_numbers_are_stored_but_never_serve_a_full_sweep(sweep, tmp_path):
    store = tmp_path / "run.ncoh"
    narrow = sweep(only_for="auto", store=store)
    assert nc.select_checkpoint(nc.load(store)).ranking == nc.select_checkpoint(narrow).ranking
    np.testing.assert_array_equal(sweep(store=store).source, sweep().source)
