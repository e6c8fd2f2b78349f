"""Loading is strict, and wrappers' prefixes are no reason to fail."""

import pytest
import safetensors.torch
import torch
from runs.opening import open_run
from runs.small_runs import assert_same, network, snapshot
from torch import nn

from neural_coherence._errors import CheckpointError, CoherenceError


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, model):
        torch.save(content, tmp_path / "a.pt")
        run = open_run(tmp_path)
        return run.read(run.checkpoints[0], model)

    return save_and_read


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


@pytest.mark.parametrize("prefix", ["", "module.", "model.", "_orig_mod.module.", "module.net._orig_mod."])
def test_prefixes_are_dropped_and_the_model_is_left_alone(read, prefix):
    model, state = network(1), network().state_dict()
    before = snapshot(model)
    assert_same(read(prefixed(prefix, state), model), state)
    assert_same(model.state_dict(), before)


def test_a_block_compiled_on_its_own(read):
    compiled = nn.ModuleDict({"body": nn.ModuleDict({"_orig_mod": network()}), "head": nn.Linear(3, 2)})
    plain = nn.ModuleDict({"body": network(1), "head": nn.Linear(3, 2)})
    assert torch.equal(read(plain.state_dict(), compiled)["body._orig_mod.0.weight"], network(1)[0].weight)
    assert torch.equal(read(compiled.state_dict(), plain)["body.0.weight"], network()[0].weight)


def test_the_model_may_be_the_wrapper(read):
    state = network().state_dict()
    assert_same(read(state, nn.ModuleDict({"net": network(1)})), prefixed("net.", state))


def test_a_mismatch_lists_the_keys_and_stops_the_sweep(read):
    state = network(outputs=5).state_dict()
    state["extra.weight"] = state.pop("0.bias")
    with pytest.raises(CoherenceError) as caught:
        read(prefixed("model.", state), network())
    assert not isinstance(caught.value, CheckpointError)
    assert "Missing from the checkpoint: 0.bias\n" in str(caught.value)
    assert "Not in the model: model.extra.weight\n" in str(caught.value)
    assert "3.weight (saved [5, 8], model [3, 8])" in str(caught.value)


def test_a_part_of_the_checkpoint_is_not_taken_for_the_whole(read):
    whole = nn.ModuleDict({"body": network(), "head": nn.Linear(3, 2)})
    with pytest.raises(CoherenceError, match=r"Not in the model: head\.weight, head\.bias"):
        read(whole.state_dict(), network())


def test_of_several_networks_the_one_that_fits_is_read(read):
    content = {"generator": network().state_dict(), "critic": nn.Linear(2, 1).state_dict()}
    assert_same(read(content, network(1)), content["generator"])
    with pytest.raises(CoherenceError, match=r"several networks.*student\.0\.weight, teacher\.0\.weight"):
        read({"student": network().state_dict(), "teacher": network(1).state_dict()}, network())


def test_a_tied_weight_saved_once_fills_both_keys(tmp_path):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    safetensors.torch.save_model(model, tmp_path / "a.safetensors")
    run = open_run(tmp_path)
    assert_same(run.read(run.checkpoints[0], model), model.state_dict())


def test_a_lazy_layer_takes_any_shape(read):
    state = nn.Linear(4, 2).state_dict()
    assert_same(read(state, nn.LazyLinear(2)), state)
