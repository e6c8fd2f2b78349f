"""What the written mean holds, and when nothing is written."""

import os
import stat

import pytest
import torch
import transformers as hf
from export.picks import nudge, plain_mean, ranked
from safetensors.torch import load_file, save_file
from torch import nn

import neural_coherence as nc
from neural_coherence._files import drafted


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))


def saved(folder, contents):
    paths = [folder / f"epoch-{epoch}.pt" for epoch in range(len(contents))]
    for content, path in zip(contents, paths, strict=True):
        torch.save(content, path)
    return paths


def test_every_network_in_a_file_is_averaged_and_the_rest_is_the_picks(tmp_path):
    parts = {"model": network(), "head": nn.Linear(8, 8), "criterion": nn.Linear(3, 9)}
    contents = [
        {name: nudge(part) for name, part in parts.items()}
        | {"optimizer": {"state": torch.randn(3)}, "loss": torch.rand(()), "losses": torch.rand(2 + epoch)}
        for epoch in range(3)
    ]
    nc.average(ranked(saved(tmp_path, contents)), tmp_path / "mean.pt", model=network(), top=3)
    expected = contents[0] | {name: plain_mean([one[name] for one in contents]) for name in parts}
    torch.testing.assert_close(torch.load(tmp_path / "mean.pt"), expected)


@pytest.mark.parametrize("ema", [True, False])
def test_a_lightning_module_is_averaged_whole_given_a_part(tmp_path, ema):
    module, sides = (
        nn.ModuleDict({"net": network(), "head": nn.Linear(3, 8)}),
        ("current_model_state", "state_dict"),
    )
    contents = [
        {"pytorch-lightning_version": "2.6"} | {side: nudge(module) for side in sides} for _ in range(2)
    ]
    nc.average(ranked(saved(tmp_path, contents), ema), tmp_path / "mean.ckpt", model=network(), top=2)
    for side in sides:
        expected = plain_mean([one[sides[ema]] for one in contents])
        torch.testing.assert_close(torch.load(tmp_path / "mean.ckpt")[side], expected)


def test_a_folder_keeps_all_but_its_resume_state(tmp_path):
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    bert, dense, states = hf.BertModel(hf.BertConfig(vocab_size=9, **size)), nn.Linear(8, 4), []
    kept = ["modules.json", "1_Pooling/config.json", "modeling_own.py", "scheduler/config.json", "words.bin"]
    left = ["optimizer.pt", "rng_state_1.pth", "global_step2/states.pt", "pytorch_model.bin", "own/run.ncoh"]
    folders = [tmp_path / "run" / f"checkpoint-{step}" for step in (1, 2)]
    for folder in folders:
        states.append((nudge(bert, 0.002), nudge(dense)))
        bert.save_pretrained(folder)
        for name in (*kept, *left, "2_Dense/config.json", "../vocab.txt", "../notes.txt"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("{}")
        save_file(dense.state_dict(), folder / "2_Dense/model.safetensors")
        torch.save(dense.state_dict(), folder / "sparse_linear.pt")
    nc.average(ranked(folders), out := tmp_path / "mean", top=2)
    assert all((out / name).exists() for name in (*kept, "vocab.txt"))
    assert not any((out / name).exists() for name in (*left, "notes.txt"))
    body, head = map(plain_mean, zip(*states, strict=True))
    torch.testing.assert_close(dict(hf.AutoModel.from_pretrained(out).state_dict()), body)
    torch.testing.assert_close(load_file(out / "2_Dense/model.safetensors"), head)
    torch.testing.assert_close(dict(torch.load(out / "sparse_linear.pt")), head)


def test_weights_that_changed_or_vanished_since_the_sweep_are_refused(tmp_path):
    model = network()
    paths = saved(tmp_path, [nudge(model) for _ in range(3)])
    choice = nc.select_checkpoint(
        nc.measure(model, paths, source=torch.randn(6, 4), target=torch.randn(5, 4)), "last"
    )
    torch.save(nudge(model), paths[1])
    with pytest.raises(nc.CoherenceError, match=r"epoch-1.*not those that were measured"):
        nc.average(choice, tmp_path / "mean.pt", model=model)
    paths[1].unlink()
    with pytest.raises(nc.CoherenceError, match=r"epoch-1.*does not exist"):
        nc.average(choice, tmp_path / "mean.pt", model=model)
    assert nc.average(choice, tmp_path / "mean.pt", model=model, top=1) == (2,)


@pytest.mark.parametrize("ours", ["touch", "mkdir"])
@pytest.mark.parametrize("theirs", ["touch", "mkdir"])
def test_what_appears_while_writing_is_not_replaced(tmp_path, ours, theirs):
    out = tmp_path / "out"
    with pytest.raises(nc.CoherenceError, match="exists already"), drafted(out) as draft:
        getattr(draft, ours)()
        getattr(out, theirs)()
        theirs = out.stat().st_ino
    assert (list(tmp_path.iterdir()), out.stat().st_ino) == ([out], theirs)


def test_what_is_written_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        with drafted(out := tmp_path / "out") as draft:
            draft.mkdir()
            (draft / "weights").touch(0o600)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (out, out / "weights")] == [0o750, 0o640]
