"""Measuring leaves no trace on the user's model or on the process."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from core.small import network, record, rows
from torch import nn

import neural_coherence as nc


def mid_training() -> nn.Module:
    model = network(99)
    model(rows(6)).sum().backward()
    model[1].eval()
    model[0].bias.requires_grad_(False)
    model[2].register_forward_hook(lambda *_: None)
    return model


def everything_about(model: nn.Module) -> dict[str, object]:
    parameters = list(model.parameters())
    return {
        "weights": {key: value.tolist() for key, value in model.state_dict().items()},
        "tensors": [(id(p), p.data_ptr(), p.device, p.dtype, p.requires_grad) for p in parameters],
        "gradients": [p.grad.tolist() for p in parameters],
        "modules": [(m.training, [*m._forward_hooks], [*m._forward_pre_hooks]) for m in model.modules()],
        "generators": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "switches": (torch.is_grad_enabled(), torch.backends.mha.get_fastpath_enabled()),
    }


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_call", [1, 2, 5])  # twice in the survey, then in the second checkpoint
def test_a_sweep_leaves_no_trace(error, failing_call, folder, examples):
    model, calls = mid_training(), iter(range(1, 100))

    def forward(model, batch):
        output = model(batch)
        if error and next(calls) == failing_call:
            raise error("stop")
        return output

    before = everything_about(model)
    raised = {ValueError: nc.CoherenceError}.get(error, error)
    with pytest.raises(raised, match="stop") if error else nullcontext():
        nc.measure(model, folder, **examples, forward=forward, device="cpu")
    assert everything_about(model) == before


def test_a_shuffled_loader_and_a_recorder_leave_no_trace():
    model = mid_training()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows(9)), 4, shuffle=True)
    before = everything_about(model)
    record(model, loader, loader)
    assert everything_about(model) == before


def test_a_device_that_does_not_exist_moves_nothing(folder, examples):
    model = mid_training()
    before = everything_about(model)
    with pytest.raises(nc.CoherenceError, match="Cannot use device 'cuda:99'"):
        nc.measure(model, folder, **examples, device="cuda:99")
    assert everything_about(model) == before


def test_what_a_model_caches_under_inference_mode_can_still_be_trained_with(examples):
    class Cached(nn.Linear):
        table = None

        def forward(self, x):
            self.table = torch.ones(3) if self.table is None else self.table
            return super().forward(x) * self.table

    model = Cached(4, 3)
    with torch.inference_mode():
        record(model, **examples)
    model(rows(2)).sum().backward()
    assert model.bias.grad.tolist() == [2, 2, 2]
