"""The runs in a folder of runs."""

import pytest
from runs.opening import open_run
from runs.small_runs import network, save_networks, steps
from safetensors.torch import save_file

from neural_coherence._checkpoints import runs_in
from neural_coherence._errors import CoherenceError


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("lightning_logs/{}/checkpoints/epoch={}.ckpt", ["version_0", "version_1"]),
        ("output/train/{}/checkpoint-{}.pth.tar", ["resnet18-224", "vit-224"]),
        ("multirun/2026-01-02/10-00-00/{}/lightning_logs/version_0/checkpoints/epoch={}.ckpt", ["0", "1"]),
        ("tune/{}/checkpoint_00000{}/checkpoint.pt", ["fit_00000_0_lr=0.1_2026", "fit_00001_1_lr=0.2_2026"]),
        ("{}/net_{}.pt", ["adam/seed1", "adam/seed2", "sgd"]),
    ],
)
def test_runs_are_named_by_what_tells_them_apart(tmp_path, layout, names):
    save_networks(tmp_path, ["pretrained.pt", *(layout.format(name, n) for name in names for n in (1, 2))])
    found = runs_in(tmp_path)
    assert list(found) == names
    assert all(steps(open_run(run)) == [1, 2] and not runs_in(run) for run in found.values())
    with pytest.raises(CoherenceError, match="ncoh select"):
        open_run(tmp_path)


def test_folders_of_whole_models_belong_to_their_run(tmp_path):
    for seed, name in enumerate(["a", "a/checkpoint-1", "a/checkpoint-2", "b/checkpoint-1", "c"]):
        (tmp_path / name).mkdir(parents=True)
        save_file(network(seed).state_dict(), tmp_path / name / "model.safetensors")
    (tmp_path / "latest").symlink_to("b")
    assert {name: steps(open_run(run)) for name, run in runs_in(tmp_path).items()} == {
        "a": [1, 2],
        "b": [1],
        "c": [0],
    }


def test_numbered_jobs_of_hydra_are_not_steps(tmp_path):
    for path in save_networks(tmp_path, ["0/model.pt", "1/model.pt"]):
        (path.parent / ".hydra").mkdir()
    assert list(runs_in(tmp_path)) == ["0", "1"]


def test_a_run_that_needs_a_remedy_is_not_passed_over(tmp_path):
    *_, pointer, data = save_networks(tmp_path, ["a/1.pt", "b/1.pt", "c/1.pt", "data/1.pt"])
    pointer.write_text("version https://git-lfs.github.com/spec/v1")
    data.write_bytes(bytes(100))
    assert list(runs_in(tmp_path)) == ["a", "b", "c"]


def test_a_run_may_hold_another(tmp_path):
    save_networks(tmp_path, ["net_1.pt", "net_2.pt", "tuned/net_1.pt", "tuned/net_3.pt"])
    assert {name: steps(open_run(run)) for name, run in runs_in(tmp_path).items()} == {
        ".": [1, 2],
        "tuned": [1, 3],
    }


def test_what_is_no_folder_of_runs(tmp_path):
    paths = save_networks(tmp_path, ["a_1.pt", "a_2.pt", "b_1.pt", "b_2.pt"])
    assert not any(map(runs_in, [tmp_path, paths, paths[0], tmp_path / "nowhere", "hf://org/name"]))
    with pytest.raises(CoherenceError, match="more than one run") as refusal:
        open_run(tmp_path)
    assert "ncoh select" not in str(refusal.value)
