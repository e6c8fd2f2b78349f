"""Bad input gets a short error with its cause and fix; a bad checkpoint is named and left out."""

import shutil

import pytest
import torch
from core.small import assert_moments, network, record, rows, save_run
from torch import nn

import neural_coherence as nc

CASES = {
    "no folder": ({"checkpoints": "nowhere"}, "nowhere does not exist"),
    "no checkpoints": ({"checkpoints": "empty"}, "holds no checkpoints"),
    "an empty list": ({"checkpoints": []}, "holds no checkpoints"),
    "other weights": (
        {"model": nn.Sequential(nn.Linear(4, 9))},
        r"do not fit(?s:.*)0.weight \(saved \[8, 4\]",
    ),
    "no architecture": ({"model": None}, "--model timm:NAME"),
    "no model": ({"model": network().state_dict()}, "must be a torch.nn.Module"),
    "a lazy model": ({"model": nn.LazyLinear(3)}, "Call the model once"),
    "a model without memory": ({"model": nn.Linear(4, 3, device="meta")}, "meta device"),
    "no target": ({"target": None}, "Pass the target examples"),
    "an empty target": ({"target": rows(0)}, "target examples. There are none"),
    "an empty target folder": ({"target": "empty"}, "target examples"),
    "both target and targets": ({"targets": {"a": rows(2)}}, "as target=, or several"),
    "one source example": ({"source": rows(1)}, "at least 2"),
    "unlike shapes": ({"target": rows(5, 6)}, r"shape \[6\], but a source example has \[4\]"),
    "wrong shapes": (
        {"source": rows(5, 6), "target": rows(5, 6)},
        r"failed on source examples of shape \[6\]",
    ),
    "NaN examples": ({"target": rows(5) * torch.nan}, "NaN"),
    "overflow": ({"target": rows(5) * 1e37}, "Too few(?s:.*)infinite activations in layer 0 on the target"),
    "no layer": ({"forward": lambda model, batch: batch}, "No layer .* fired"),
    "an unknown layer": ({"include": "conv*"}, r"No layer matches 'conv\*'. The layers are: 0, 1, 2, 3"),
    "no layer left": ({"exclude": "*"}, "leave no layer"),
    "too few scores": ({"source_score": [1, 2]}, "2 values for 4 checkpoints"),
    "words for scores": ({"source_score": list("abcd")}, "list of numbers"),
    "scores of other steps": (
        {"source_score": {10: 1, 20: 2, 30: 3, 40: 4}},
        "none of the checkpoints' steps",
    ),
    "an unknown metric": ({"metric": "f1"}, "No metric 'f1'"),
    "no batch": ({"batch_size": 0}, "batch_size must be"),
    "a folder as the store": ({"store": "empty"}, "Cannot .* empty"),
    "a store inside a file": ({"store": "run/epoch-0.pt/x.ncoh"}, "Cannot write"),
}


@pytest.mark.parametrize("case", CASES)
def test_errors_name_the_cause(case, folder, examples, tmp_path):
    (tmp_path / "empty").mkdir()
    change, message = CASES[case]
    with pytest.raises(nc.CoherenceError, match=message) as raised:
        nc.measure(**{"model": network(), "checkpoints": folder} | examples | change)
    assert len(str(raised.value).splitlines()) <= 6


def test_a_lone_image_is_no_batch_of_channels():
    model, images = nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU()), rows(4, 3, 8, 8)
    with pytest.raises(nc.CoherenceError, match=r"shape \[8, 8\].*one example is x\[None\]"):
        record(model, images, images[0])
    with pytest.raises(nc.CoherenceError, match=r"source examples of shape \[8, 8\]"):
        record(model, images[1], images[0])


def test_bad_checkpoints_are_named_and_the_sweep_goes_on(tmp_path, examples):
    folder = save_run(tmp_path / "run", range(8))
    clean = nc.measure(network(), folder, **examples)
    diverged, negative = network(1).state_dict(), network(2).state_dict()
    diverged["3.weight"][0, 0] = torch.nan
    negative["1.running_var"] -= 5
    torch.save(diverged, folder / "epoch-1.pt")
    torch.save(negative, folder / "epoch-2.pt")
    shutil.copy(folder / "epoch-3.pt", folder / "epoch-4.pt")
    (folder / "epoch-5.pt").write_bytes((folder / "epoch-5.pt").read_bytes()[:900])
    (folder / "epoch-6.pt").write_bytes(b"")
    for _ in ("measured", "from the store"):
        run = nc.measure(network(), folder, **examples, store="result.ncoh")
        assert list(run.steps) == [0, 3, 7]
        assert_moments(run.target, clean.target[run.steps])
        text = str(nc.select_checkpoint(nc.load("result.ncoh")))
        assert "epoch-1.pt: NaN in its weights (3.weight)" in text
        assert "epoch-2.pt: NaN or infinite activations in layer 1" in text
        assert f"epoch-4.pt: the same weights as {folder / 'epoch-3.pt'}" in text
        assert "epoch-5.pt: " in text and "epoch-6.pt: " in text


def test_nan_in_weights_that_the_examples_do_not_touch(tmp_path):
    def build(epoch):
        model = nn.Sequential(nn.Embedding(9, 2), nn.Tanh())
        model.register_buffer("mask", torch.tensor([-torch.inf, torch.inf]))  # no fault
        model[0].weight.data[8] = torch.nan if epoch == 2 else 0
        return model

    ids = torch.randint(8, (5, 3))
    run = nc.measure(build(0), save_run(tmp_path / "run", range(3), build), source=ids, target=ids)
    assert list(run.steps) == [0, 1]
    assert run.header.left_out[0].endswith("epoch-2.pt: NaN in its weights (0.weight)")


def test_when_all_are_left_out_the_error_says_why(tmp_path, examples):
    folder = save_run(tmp_path / "run", range(3), lambda _: network(0))
    with pytest.raises(nc.CoherenceError, match=r"Too few(?s:.*)epoch-1.pt: the same weights as"):
        nc.measure(network(), folder, **examples)


def test_a_trainer_may_delete_and_rewrite_files_during_the_sweep(tmp_path, examples):
    folder = save_run(tmp_path / "run", range(5))

    def trainer(done, total):
        if done == 1:
            (folder / "epoch-3.pt").unlink()
            (folder / "epoch-4.pt").write_bytes(b"PK")

    run = nc.measure(network(), folder, **examples, progress=trainer)
    assert (list(run.steps), len(run.header.left_out)) == ([0, 1, 2], 2)
