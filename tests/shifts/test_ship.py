import json
import subprocess
import sys

import huggingface_hub
import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from shifts.patterns import FIVE, SOURCE, UNSEEN, accuracy, fit, hazy, images, network, saved_run, trained

import neural_coherence as nc
from neural_coherence._checkpoints.formats import StateDict
from neural_coherence._cli import main

TARGET = hazy(UNSEEN[0]), UNSEEN[1]


@pytest.fixture
def run(tmp_path):
    return saved_run(tmp_path / "run")


def loaded(path):
    model = network()
    model.load_state_dict(torch.load(path)["state_dict"])
    return model


def test_the_file_beats_every_checkpoint_and_scores_as_it_says(run, tmp_path):
    model = network()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    shipment = nc.ship(model, run, tmp_path / "out.pt", source=SOURCE, target=FIVE)
    shipped = loaded(shipment.path)
    assert accuracy(shipped, *TARGET) > max(accuracy(loaded(path), *TARGET) for path in run.iterdir())
    assert shipment.source_score == pytest.approx(accuracy(shipped, *SOURCE))
    assert shipment.source_score_before == pytest.approx(accuracy(loaded(shipment.checkpoint), *SOURCE))
    assert torch.load(shipment.path).keys() == torch.load(shipment.checkpoint).keys()
    assert shipment.steps == (shipment.choice.step,)
    torch.testing.assert_close(model.state_dict(), before)


def test_one_checkpoint_is_enough(run, tmp_path):
    shipment = nc.ship(network(), run / "epoch-8.pt", tmp_path / "out.pt", source=SOURCE[0], target=FIVE)
    nc.align(model := trained(), source=SOURCE[0], target=FIVE).apply(model)
    torch.testing.assert_close(loaded(shipment.path).state_dict(), model.state_dict(), atol=1e-3, rtol=1e-3)
    assert (shipment.choice, shipment.source_score) == (None, None)


def test_with_no_shift_and_no_mean_it_is_source_validations_checkpoint(run, tmp_path):
    shipment = nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE, target=images(5, 4)[0], top=1)
    assert shipment.checkpoint == shipment.choice.source_val.path
    torch.testing.assert_close(torch.load(shipment.path), torch.load(shipment.checkpoint), rtol=0, atol=0)


def test_a_mean_that_is_worse_on_the_source_is_not_taken(run, tmp_path):
    for path in run.iterdir():
        saved = torch.load(path)
        if saved["epoch"] != 8:  # the likeness of weights is judged by the matrices, so this passes it
            saved["state_dict"]["6.bias"][0] += 40
        torch.save(saved | {"val_acc": 0.5 + 0.45 * (saved["epoch"] == 8)}, path)
    shipment = nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE, target=images(5, 4)[0])
    assert shipment.steps == (8,)
    assert "not_averaged" in [note.kind for note in shipment.notes]
    assert accuracy(loaded(shipment.path), *SOURCE) == accuracy(trained(), *SOURCE)


def test_with_no_shift_it_is_the_mean_of_the_best(run, tmp_path):
    shipment = nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE, target=images(5, 4)[0])
    weights = [trained(epoch=step)[6].weight for step in shipment.steps]
    assert len(weights) == 2
    torch.testing.assert_close(loaded(shipment.path)[6].weight, sum(weights) / 2)


def test_a_mean_that_is_asked_for_is_aligned(run, tmp_path):
    shipment = nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE, target=FIVE, method="auto", top=3)
    assert len(shipment.steps) == 3
    assert accuracy(loaded(shipment.path), *TARGET) > accuracy(trained(), *TARGET) + 0.15


def test_a_small_source_is_named_as_the_reason_for_aligning_nothing(run, tmp_path):
    shipment = nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE[0][:12], target=FIVE)
    assert shipment.alignment is None
    assert [note.kind for note in shipment.notes].count("not_diagnosed") == 1


def test_no_file_is_replaced(run):
    taken = (run / "epoch-8.pt").read_bytes()
    with pytest.raises(nc.CoherenceError, match="exists already"):
        nc.ship(network(), run, run / "epoch-8.pt", source=SOURCE, target=FIVE)
    assert (run / "epoch-8.pt").read_bytes() == taken


def test_a_file_that_reads_back_wrong_is_not_left(run, tmp_path, monkeypatch):
    write = StateDict.write
    monkeypatch.setattr(StateDict, "write", lambda self, _, *rest: write(self, trained().state_dict(), *rest))
    with pytest.raises(nc.CoherenceError, match="does not compute what was measured"):
        nc.ship(network(), run, tmp_path / "out.pt", source=SOURCE, target=FIVE)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_half_precision_file_stays_one(tmp_path):
    torch.save(trained().half().state_dict(), tmp_path / "half.pt")
    nc.ship(network(), tmp_path / "half.pt", tmp_path / "out.pt", source=SOURCE, target=FIVE)
    state, model = torch.load(tmp_path / "out.pt"), network()
    model.load_state_dict(state)
    assert {one.dtype for one in state.values()} == {torch.float16, torch.int64}
    assert accuracy(model, *TARGET) > accuracy(trained(), *TARGET) + 0.15


def resnet():
    sizes = {"embedding_size": 16, "hidden_sizes": [16], "depths": [1], "layer_type": "basic"}
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, num_labels=6))


def test_a_transformers_folder_loads_without_this_package(tmp_path):
    model = fit(resnet(), *images(768, 0))
    model.save_pretrained(tmp_path / "model")
    nc.ship(None, tmp_path / "model", tmp_path / "out", source=SOURCE, target=FIVE)
    shipped = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "out")
    assert accuracy(shipped, *TARGET) > accuracy(model, *TARGET) + 0.1


@pytest.mark.parametrize("name", ["org/stripes", "hf://org/stripes@v2"])
def test_a_timm_model_from_the_hub_is_shipped_as_timm_loads_it(name, tmp_path, monkeypatch):
    model, fetched = fit(timm.create_model("test_resnet", num_classes=6), *images(768, 0)), []
    config = {"label_names": list("abcdef")}
    timm.models.save_for_hf(model, tmp_path / "cached", model_config=config, safe_serialization=True)

    def download(repository, revision, allow_patterns):
        fetched.append((repository, revision))
        return tmp_path / "cached"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    shipment = nc.ship(None, name, tmp_path / "out", source=SOURCE, target=FIVE)
    shipped = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    assert fetched == [("org/stripes", "v2" if "@" in name else None)]
    assert accuracy(shipped, *TARGET) > accuracy(model, *TARGET) + 0.1
    assert set(shipment.diagnosis.class_mix) <= set("abcdef")


def test_an_adapter_holds_what_it_can(tmp_path):
    fit(resnet(), *images(768, 0)).save_pretrained(tmp_path / "base")

    def base():
        return transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "base")

    config = peft.LoraConfig(
        r=2, target_modules=["convolution"], modules_to_save=["normalization", "classifier"]
    )
    (model := peft.get_peft_model(base(), config)).save_pretrained(tmp_path / "adapter")
    shipment = nc.ship(
        model, tmp_path / "adapter", tmp_path / "out", source=SOURCE, target=hazy(images(40, 3)[0])
    )
    shipped = peft.PeftModel.from_pretrained(base(), tmp_path / "out")
    assert all("modules_to_save" in key for key in shipment.alignment.weights)
    assert accuracy(shipped, *TARGET) > accuracy(model, *TARGET) + 0.05
    assert shipment.source_score == pytest.approx(accuracy(shipped, *SOURCE))


@pytest.fixture
def arguments(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    np.savez("source.npz", x=SOURCE[0], y=SOURCE[1])
    np.save("target.npy", FIVE)
    factory = sys.modules[network.__module__].__file__
    return ["run", "--source", "source.npz", "--target", "target.npy", "--model", f"{factory}:network"]


def test_the_command_writes_what_python_does(arguments, capsys):
    assert main(["ship", *arguments, "--out", "out.pt", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    shipment = nc.ship(network(), "run", "python.pt", source=SOURCE, target=FIVE)
    torch.testing.assert_close(torch.load("out.pt"), torch.load("python.pt"))
    assert printed["steps"] == list(shipment.steps)
    assert printed["alignment"]["keys"] == list(shipment.alignment.weights)
    assert printed["diagnosis"]["shifted"]


def test_the_command_says_what_changed(arguments):
    command = [sys.executable, "-m", "neural_coherence", "ship", *arguments, "--out", "out.safetensors"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {"Shipped", "Shift", "Pick", "Expect", "Aligned", "Source"} <= {line.split()[0] for line in lines}
    assert any("has the format of epoch-" in line for line in lines)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--out", "run"], "exists already"),
        (["--out", "a.pt", "--top", "0"], "top must be at least 1"),
        (["--out", "a.pt", "--target", "rain=target.npy"], "one target"),
    ],
)
def test_the_command_names_what_is_wrong(arguments, capsys, more, cause):
    assert main(["ship", *arguments, *more]) == 2
    assert cause in capsys.readouterr().err
