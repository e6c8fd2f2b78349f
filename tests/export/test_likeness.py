"""Which checkpoints are averaged together."""

import pytest
import torch
from export.picks import nudge, plain_mean
from torch import nn

import neural_coherence as nc
from neural_coherence._export.mean import mean_of

CENTRES = torch.randn(5, 16, generator=torch.Generator().manual_seed(0))


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(16, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5)
    )


def trained(model, saves=4, steps=20, rate=0.01):
    optimiser, states = torch.optim.AdamW(model.parameters(), rate), []
    for _ in range(saves):
        for labels in torch.randint(5, (steps, 32)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(CENTRES[labels] + 2 * torch.randn(32, 16)), labels).backward()
            optimiser.step()
        states.append(nudge(model, 0))
    return states[::-1]


def test_one_run_is_averaged_whole():
    states = trained(network(0), saves=8)
    mean, steps = mean_of(enumerate(states), network(0), strict=True)
    assert steps == tuple(range(8))
    torch.testing.assert_close(mean, plain_mean(states))


def test_another_seed_is_left_out_or_refused():
    ours, theirs = trained(network(0), 2), trained(network(1), 2)
    states = [ours[0], theirs[0], ours[1], theirs[1]]
    mean, steps = mean_of(enumerate(states), network(0))
    assert steps == (0, 2)
    torch.testing.assert_close(mean, plain_mean(ours))
    with pytest.raises(nc.CoherenceError, match=r"another run.*--top 1"):
        mean_of(enumerate(states), network(0), strict=True)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("head", [3, 5], ids=["two-layers", "linear"])
def test_a_shared_backbone_does_not_hide_another_head(frozen, head):
    def fine_tuned(seed):
        model = network(0)[:head].requires_grad_(not frozen) + network(seed)[head:]
        return trained(model, 2, rate=0.001)

    assert mean_of(enumerate(fine_tuned(1) + fine_tuned(2)), network(0))[1] == (0, 1)


def test_buffers_and_faint_matrices_may_point_anywhere():
    model, states = network(0), []
    for _ in range(3):
        model.register_buffer("queue", torch.randn(8, 8))
        nn.init.normal_(model[3].weight, std=1e-5)
        states.append(nudge(model, 0))
    torch.testing.assert_close(mean_of(enumerate(states), model, strict=True)[0], plain_mean(states))


def test_complex_weights_are_averaged_and_frozen_ones_stay_exact():
    model = nn.Sequential(nn.Linear(8, 8, dtype=torch.cfloat), nn.Linear(8, 8).requires_grad_(False))
    states = [nudge(model) for _ in range(3)]
    mean, _ = mean_of(enumerate(states), model, strict=True)
    torch.testing.assert_close(mean, plain_mean(states))
    assert torch.equal(mean["1.weight"], model[1].weight)
