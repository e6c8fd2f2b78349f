"""Weight files: safe to open, equal to what torch and safetensors read, and written back alike."""

import argparse
import collections
import enum
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from omegaconf import OmegaConf
from runs.opening import open_run
from runs.small_runs import assert_same, halved, network, scores, steps
from torch import nn

from neural_coherence._checkpoints.files import open_weight_file
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._export.writing import write_checkpoint

SAVERS = {
    "zip": torch.save,
    "protocol-5": lambda state, path: torch.save(state, path, pickle_protocol=5),
    "old": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "safetensors": lambda state, path: safetensors.torch.save_file(
        {key: tensor.contiguous().clone() for key, tensor in state.items()}, path
    ),
}
each_container = pytest.mark.parametrize("container", SAVERS)


class Split(enum.Enum):
    TRAIN = 1


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def awkward_tensors():
    flat = torch.randn(40)
    return {
        "transposed": torch.randn(3, 5).T,
        "channels_last": torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last),
        "even": flat[4:24:2],
        "odd": flat[5:25:2],
        "empty": torch.empty(0, 3),
        "scalar": torch.tensor(7),
        "parameter": nn.Parameter(torch.randn(2)),
        **{str(dtype): torch.randn(5).to(dtype) for dtype in (torch.half, torch.bfloat16, torch.bool)},
    }


def read_all(path):
    with open_weight_file(path) as file:
        return {key: file.read(stored) for key, stored in file.weights.raw.items()}


def read_only_checkpoint(path, model, **options):
    run = open_run([path], **options)
    return run.read(run.checkpoints[0], model)


@each_container
def test_tensors_are_those_that_were_saved(container, tmp_path):
    SAVERS[container](state := awkward_tensors(), tmp_path / "a.pt")
    assert_same(read_all(tmp_path / "a.pt"), state)


@each_container
def test_a_copy_changes_the_chosen_tensors_and_no_others(container, tmp_path):
    SAVERS[container](state := awkward_tensors(), tmp_path / "a.pt")
    changes = {key: torch.randn(state[key].shape) for key in ("transposed", "even", "empty", "channels_last")}
    with open_weight_file(tmp_path / "a.pt") as file:
        file.write_copy(tmp_path / "b", [(file.weights.raw[key], new) for key, new in changes.items()])
    if container == "safetensors":
        loaded = safetensors.torch.load_file(tmp_path / "b")
    else:
        loaded = torch.load(tmp_path / "b", weights_only=False)
    assert_same(loaded, state | changes)
    if container == "zip":
        assert zipfile.ZipFile(tmp_path / "b").testzip() is None


@pytest.mark.parametrize("container", ["zip", "protocol-5", "old"])
def test_what_the_safe_loader_of_torch_refuses_is_opened(container, tmp_path):
    checkpoint = {
        "model": network().state_dict(),
        "epoch": np.int64(4),
        "val_acc": np.float32(0.5),
        "args": argparse.Namespace(out=Path("out"), split=Split.TRAIN, sizes=np.arange(3)),
        "config": OmegaConf.create({"lr": 0.1, "layers": [1, 2]}),
        "history": collections.defaultdict(list, {Split.TRAIN: collections.deque([1.0]), Path("a"): {1}}),
    }
    SAVERS[container](checkpoint, tmp_path / "a.pt")
    run = open_run(tmp_path)
    assert (steps(run), scores(run)) == ([4], [0.5])
    assert_same(run.read(run.checkpoints[0], network(1)), network().state_dict())


@pytest.mark.parametrize("container", ["zip", "old"])
def test_opening_a_file_runs_none_of_its_code(container, tmp_path):
    path, made = tmp_path / "a.pt", tmp_path / "made"
    SAVERS[container]({"model": network().state_dict(), "extra": MakesAFolder(made)}, path)
    run = open_run([path])
    write_checkpoint(
        run, run.read(run.checkpoints[0], network()), run.checkpoints[0], network(), tmp_path / "b.pt"
    )
    assert not made.exists()
    torch.load(path, weights_only=False)
    assert made.exists()


@pytest.mark.parametrize("container", ["zip", "old"])
def test_a_module_pickled_whole_gives_its_state(container, tmp_path):
    model = network()
    model.register_buffer("transient", torch.ones(2), persistent=False)
    SAVERS[container](model, tmp_path / "a.pt")
    assert_same(read_only_checkpoint(tmp_path / "a.pt", network(1)), model.state_dict())


def test_special_tensors_need_trust(tmp_path):
    state = network().state_dict()
    torch.save({**state, "0.weight": state["0.weight"].to_sparse()}, tmp_path / "a.pt")
    with pytest.raises(CoherenceError, match=r"0\.weight is a special kind of tensor.*--trust-pickle"):
        open_run(tmp_path)
    assert_same(read_only_checkpoint(tmp_path / "a.pt", network(1), trust_pickle=True), state)


@each_container
def test_a_file_cut_short_anywhere_is_named_as_incomplete(container, tmp_path):
    path = tmp_path / "a.pt"
    SAVERS[container](network().state_dict(), path)
    run, model, whole = open_run([path]), network(), path.read_bytes()
    for length in range(1, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(CheckpointError, match="incomplete"):
            run.read(run.checkpoints[0], model)


@each_container
def test_damage_anywhere_never_raises_a_stray_error(container, tmp_path):
    path = tmp_path / "a.pt"
    SAVERS[container](network().state_dict(), path)
    run, model, whole = open_run([path]), network(), path.read_bytes()
    refused = 0
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            run.read(run.checkpoints[0], model)
        except CoherenceError:
            refused += 1
    assert refused


@each_container
def test_tensors_outlive_their_file(container, tmp_path):
    path = tmp_path / "a.pt"
    SAVERS[container](network().state_dict(), path)
    state = read_only_checkpoint(path, network(1))
    os.truncate(path, 0)
    assert_same(state, network().state_dict())


def test_a_file_rewritten_during_the_read_is_not_trusted(tmp_path):
    torch.save(network().state_dict(), path := tmp_path / "a.pt")
    os.utime(path, (0, 0))
    with pytest.raises(CheckpointError, match="written to while"), open_weight_file(path):
        torch.save(network(1).state_dict(), path)


def test_the_optimiser_state_is_not_read(tmp_path):
    moments = {"state": {0: {"exp_avg": torch.zeros(1 << 20)}}, "param_groups": []}
    torch.save({"model": network().state_dict(), "optimizer": moments}, tmp_path / "a.pt")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as p:
        read_only_checkpoint(tmp_path / "a.pt", network())
    assert 0 < max(event.cpu_memory_usage for event in p.events()) < 1 << 16


def test_writing_keeps_the_nesting_and_never_overwrites(tmp_path):
    state = {f"module.{key}": tensor for key, tensor in network().state_dict().items()}
    torch.save({"net": state, "epoch": 3}, tmp_path / "a.pt")
    run, model, out = open_run(tmp_path), network(), tmp_path / "out" / "mean.pt"
    write_checkpoint(run, halved(model.state_dict()), run.checkpoints[0], model, out)
    with pytest.raises(CoherenceError, match="exists already"):
        write_checkpoint(run, model.state_dict(), run.checkpoints[0], model, out)
    assert_same(torch.load(out)["net"], halved(state))
    assert list(out.parent.iterdir()) == [out]


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    torch.save(network().state_dict(), tmp_path / "a.pt")
    run = open_run(tmp_path)
    monkeypatch.setattr("shutil.copyfileobj", full_disk)
    with pytest.raises(CoherenceError, match="No space left"):
        write_checkpoint(run, network().state_dict(), run.checkpoints[0], network(), tmp_path / "b.pt")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.pt"]


def test_mmengine_saves_the_average_in_the_place_of_the_raw_weights(tmp_path):
    raw, ema = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    aside = {"steps": torch.tensor(1)} | {f"module.{key}": value for key, value in raw.state_dict().items()}
    torch.save(
        {"state_dict": ema.state_dict(), "ema_state_dict": aside, "message_hub": {}}, tmp_path / "epoch_1.pth"
    )
    for weights, expected in (("raw", raw), ("ema", ema), ("auto", ema)):
        saved = open_run(tmp_path, weights=weights)
        assert saved.read(saved.checkpoints[0], raw)["weight"].equal(expected.weight)
