"""Architectures by name."""

import pytest
import timm
import torch
import torchvision
from runs.opening import open_run
from runs.small_runs import assert_same, network, save_networks

from neural_coherence._errors import CoherenceError


def test_a_timm_model_takes_its_head_and_channels_from_the_weights(tmp_path):
    trained = timm.create_model("test_resnet", num_classes=7, in_chans=1)
    torch.save({f"model.{key}": value for key, value in trained.state_dict().items()}, tmp_path / "1.pt")
    run = open_run(tmp_path)
    model = run.model("timm:test_resnet").model
    assert_same(run.read(run.checkpoints[0], model), trained.state_dict())
    assert model.pretrained_cfg["input_size"][0] == len(model.pretrained_cfg["mean"]) == 1


def test_a_torchvision_model_gets_its_head_and_its_recipe(tmp_path):
    trained = torchvision.models.squeezenet1_1(num_classes=7)
    torch.save(trained.state_dict(), tmp_path / "1.pt")
    run = open_run(tmp_path)
    model = run.model("torchvision:squeezenet1_1").model
    assert_same(run.read(run.checkpoints[0], model), trained.state_dict())
    assert model.pretrained_cfg == {
        "input_size": (3, 224, 224),
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
        "crop_pct": 0.875,
        "interpolation": "bilinear",
    }


def test_a_factory_file_imports_its_neighbours_and_leaves_the_generator_alone(tmp_path):
    save_networks(tmp_path, ["1.pt"])
    (tmp_path / "neighbour_layers.py").write_text("from runs.small_runs import network\n")
    (tmp_path / "net.py").write_text(
        "from neighbour_layers import network\n"
        "def preprocess(example): return example + 1\n"
        "def forward(model, batch): return model[0](batch)\n"
    )
    run, state = open_run(tmp_path), torch.get_rng_state()
    built = run.model(f"{tmp_path}/net.py:network")
    assert torch.equal(torch.get_rng_state(), state)
    assert_same(built.model.state_dict(), network().state_dict())
    assert built.forward(built.model, built.preprocess(torch.zeros(2, 4))).shape == (2, 8)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, "do not say which architecture.*--model timm:NAME"),
        ("resnet18", "does not name a model"),
        ("timm:resnet-18", "Did you mean resnet18"),
        ("timm:resnet18.no_such_tag", "timm cannot build"),
        ("torchvision:resnet19", "Did you mean"),
        ("{}/gone.py:make", "does not exist"),
        ("{}/net.py:make", "does not define make"),
        ("{}/net.py:number", "returned int"),
        ("{}/net.py:broken", "raised ZeroDivisionError"),
    ],
)
def test_a_model_that_cannot_be_built(tmp_path, spec, message):
    save_networks(tmp_path, ["1.pt"])
    (tmp_path / "net.py").write_text("def number(): return 1\ndef broken(): return 1 / 0\n")
    with pytest.raises(CoherenceError, match=message):
        open_run(tmp_path).model(spec and spec.format(tmp_path))
