"""Which weights stay within the budget, and that they come back whole."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from training.recordings import record, recorder_of, weight_files
from training.trainings import assert_same_weights, kept_steps, weights_of

import neural_coherence as nc
from neural_coherence._results.notes import Kind
from neural_coherence._training import live_weights

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")


def test_the_average_of_an_ema_is_what_is_kept(model, tmp_path):
    ema = torch.optim.swa_utils.AveragedModel(model, avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.5))
    recorder = recorder_of(ema.module, folder=tmp_path)
    for step in (1, 2):
        model[0].weight.data.fill_(step)
        ema.update_parameters(model)
        recorder.record(step, step)
    assert load_file(recorder.choice.path)["0.weight"].unique().tolist() == [1.5]


def test_keeps_the_best_and_the_newest_and_they_can_be_averaged(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path, keep=5)
    seen = record(recorder, model, [0.1, 0.9, 0.2, 0.8, 0.7, 0.6, 0.3, 0.2, 0.1])
    stored = nc.load(tmp_path / "trajectories.ncoh")
    assert kept_steps(stored) == [2, 4, 5, 8, 9]
    assert len(weight_files(tmp_path)) == 5
    choice = nc.select_checkpoint(stored, "source-val")
    assert nc.average(choice, tmp_path / "mean.safetensors", model=model, top=3) == (2, 4, 5)
    mean = sum(seen[step]["0.weight"] for step in (2, 4, 5)) / 3
    torch.testing.assert_close(load_file(tmp_path / "mean.safetensors")["0.weight"], mean)


def test_a_budget_in_bytes_holds_even_while_writing(tmp_path, monkeypatch):
    model, used, save = nn.Sequential(nn.Linear(6, 4000), nn.Linear(4000, 3)), [], live_weights.save_file

    def save_and_weigh(*arguments):
        save(*arguments)
        used.append(sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")))

    monkeypatch.setattr(live_weights, "save_file", save_and_weigh)
    record(recorder_of(model, folder=tmp_path, keep="0.6 MB"), model, range(6))
    assert 600_000 - used[0] < max(used) <= 600_000


def test_says_when_the_budget_cost_the_pick(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path, keep=1)
    record(recorder, model, [0.5, 0.6, 0.7])
    lost = r"pick is step 2, but its weights were not kept\. The budget is keep=1"
    with pytest.warns(RuntimeWarning, match=lost):
        seen = record(recorder, model, [0.1], start=3)
    record(recorder, model, [0.0], start=4)  # said once
    assert recorder.choice.path is None
    stored = nc.select_checkpoint(nc.load(tmp_path / "trajectories.ncoh"))
    assert Kind.NOT_KEPT in [note.kind for note in stored.run.header.notes]
    assert "were not kept" in str(stored)
    with pytest.warns(RuntimeWarning, match="Restoring step 3"):
        assert recorder.restore() == 3
    assert_same_weights(weights_of(model), seen[3])


def test_tied_and_strided_weights_come_back(tmp_path):
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3))
    model[1].weight = model[0].weight
    model[2].weight.data = model[2].weight.data.T.contiguous().T
    recorder = recorder_of(model, folder=tmp_path)
    seen = record(recorder, model, [0.9, 0.1])
    assert recorder.restore() == 1
    assert_same_weights(weights_of(model), seen[1])
    assert len(load_file(recorder.choice.path)) == 5
