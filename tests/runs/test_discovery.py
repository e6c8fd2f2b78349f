"""Which files are a run's checkpoints, and in what order."""

import shutil

import pytest
import torch
from runs.opening import open_run
from runs.small_runs import network, reasons, save_networks, steps

from neural_coherence._checkpoints import discovery
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._results.notes import Kind


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["2.pt", "10.pt", "100.pt"], [2, 10, 100]),
        (["resnet18_9_v2.pth", "resnet18_10_v2.pth"], [9, 10]),
        (["net-1-0.91.PT", "net-2-0.85.PT"], [1, 2]),
        (["epoch_0_step_500.pt", "epoch_0_step_1000.pt"], [500, 1000]),
        (["step_500.pt", "step_2.5k.pt", "step_10k.pt"], [500, 2500, 10_000]),
        (["epoch3.pt", "best_epoch4.pt"], [3, 4]),
        (["checkpoint_000001/checkpoint.pt", "checkpoint_000002/checkpoint.pt"], [1, 2]),
        (["iter_009/mp_rank_00/model.pt", "iter_010/mp_rank_00/model.pt"], [9, 10]),
        (["9/model.pt", "10/model.pt"], [9, 10]),
        (["epoch=1-val/acc=0.50.ckpt", "epoch=2-val/acc=0.25.ckpt"], [1, 2]),
        (["482913/net_1.pt", "482913/net_2.pt"], [1, 2]),
    ],
)
def test_steps_come_from_the_names(tmp_path, names, expected):
    paths = save_networks(tmp_path, names)
    run = open_run(tmp_path)
    assert [(c.step, c.path) for c in run.checkpoints] == list(zip(expected, map(str, paths), strict=True))


def test_the_stored_step_wins_over_the_name(tmp_path):
    save_networks(tmp_path, ["slot_0.pt", "slot_1.pt"], step=[torch.tensor(30), torch.tensor(20)])
    run = open_run(tmp_path)
    assert steps(run) == [20, 30]
    assert run.checkpoints[0].path.endswith("slot_1.pt")


def test_a_stored_epoch_that_repeats_gives_way_to_the_name(tmp_path):
    save_networks(tmp_path, ["net_100.pt", "net_200.pt", "net_300.pt"], epoch=[0, 0, 1])
    assert steps(open_run(tmp_path)) == [100, 200, 300]


def test_what_is_left_out_is_named_with_its_reason(tmp_path):
    names = ["net_1.pt", "net_2.pt", "best_model.pt", "last.pt", "final/net.pt", "resnet50.pth"]
    first, *_ = save_networks(tmp_path, names)
    (tmp_path / "net_3.pt").write_bytes(first.read_bytes()[:500])
    (tmp_path / "net_4.pt").touch()
    (tmp_path / "net_5.pt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    (tmp_path / "net_6.pt").symlink_to("gone.pt")
    (tmp_path / "._net_1.pt").write_bytes(b"resource fork")
    (tmp_path / "train.bin").write_bytes(bytes(100))
    (tmp_path / "epoch=7.ckpt").mkdir()
    (tmp_path / "epoch=7.ckpt" / "__0_0.distcp").touch()
    torch.save(torch.optim.Adam(network().parameters()).state_dict(), tmp_path / "adam_1.pt")
    run = open_run(tmp_path)
    expected = {
        "adam_1.pt": "no model weights",
        "best_model.pt": "alias",
        "epoch=7.ckpt": "consolidate",
        "last.pt": "alias",
        "net.pt": "alias",
        "net_3.pt": "incomplete",
        "net_4.pt": "empty",
        "net_5.pt": "git lfs pull",
        "net_6.pt": "does not exist",
        "resnet50.pth": "no step",
        "train.bin": "not a torch or safetensors file",
    }
    assert steps(run) == [1, 2]
    assert reasons(run).keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in reasons(run).items())


def test_a_copy_at_the_same_step_is_dropped(tmp_path):
    first, _ = save_networks(tmp_path, ["epoch1.pt", "epoch2.pt"])
    shutil.copy(first, tmp_path / "best_epoch1.pt")
    assert reasons(open_run(tmp_path)) == {"best_epoch1.pt": "a copy of epoch1.pt"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/net_1.pt", "a/net_2.pt", "b/net_3.pt"], r"2 runs.*\n.*a \(2 saved\)\n.*b \(1 saved\)"),
        (["seed1/net.pt", "seed2/net.pt"], "2 runs"),
        (["101/net_1.pt", "101/net_2.pt", "102/net_3.pt", "102/net_4.pt"], "2 runs"),
        (["a_1.pt", "a_2.pt", "b_1.pt", "b_2.pt"], "a_1.pt and b_1.pt have different weights at step 1"),
        (["epoch=0.ckpt", "epoch=0-v1.ckpt", "epoch=1.ckpt"], "more than one run"),
        (["early.pt", "late.pt"], "no step"),
        ([], "holds no checkpoints"),
    ],
)
def test_a_folder_that_is_not_one_run_is_refused(tmp_path, names, message):
    save_networks(tmp_path, names)
    with pytest.raises(CoherenceError, match=message):
        open_run(tmp_path)


@pytest.mark.parametrize("names", [["a.pt"], ["averaged.pt"], ["avg3.pt", "avg5.pt"], ["out/model.pt"]])
def test_an_average_inside_the_run_is_left_out(tmp_path, names):
    paths = save_networks(tmp_path, ["epoch_0.pt", "epoch_1.pt", *names], epoch=[0, 1, 1, 0])
    run = open_run(tmp_path)
    assert [c.path for c in run.checkpoints] == list(map(str, paths[:2]))
    assert [skipped.path for skipped in run.skipped] == list(map(str, paths[2:]))


@pytest.mark.parametrize(
    ("main", "other"),
    [("checkpoint_{}0.pt", "best_model_{}_val_acc=0.5.pt"), ("step_{}00.pt", "epoch_{}.pt")],
)
def test_a_second_saver_that_may_count_otherwise_is_left_out(tmp_path, main, other):
    names = [main.format(n) for n in (1, 2, 3)] + [other.format(n) for n in (7, 10)]
    paths = save_networks(tmp_path, names)
    run = open_run(tmp_path)
    assert [c.path for c in run.checkpoints] == list(map(str, paths[:3]))
    assert reasons(run).keys() == set(names[3:])


def test_two_savers_of_the_same_weights_are_one_run(tmp_path):
    for epoch, path in enumerate(save_networks(tmp_path, ["state_2.pt", "state_4.pt", "state_6.pt"]), 1):
        shutil.copy(path, tmp_path / f"net_{epoch}.pt")
    assert len(open_run(tmp_path).checkpoints) == 3


def test_a_rank_is_no_step(tmp_path):
    paths = save_networks(tmp_path, [f"{step}/net_rank{rank}.pt" for step in (5, 6) for rank in (0, 1)])
    with pytest.raises(CoherenceError, match="split by rank"):
        open_run(tmp_path)
    for first, second in (paths[:2], paths[2:]):
        shutil.copy(first, second)
    assert steps(open_run(tmp_path)) == [5, 6]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("{}.weights.h5", r"2 \.h5 \(Keras"),
        ("checkpoint-{}/flax_model.msgpack", "JAX"),
        ("{}.xyz", r"2 \.xyz"),
    ],
)
def test_a_refusal_says_what_was_found(tmp_path, name, found):
    for path in (tmp_path / name.format(step) for step in (1, 2)):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    with pytest.raises(CoherenceError, match=found):
        open_run(tmp_path)


def test_two_series_with_stored_epochs_are_two_runs(tmp_path):
    save_networks(tmp_path, ["a_0.pt", "a_1.pt", "a_2.pt", "b_0.pt", "b_1.pt"], epoch=[0, 1, 2, 0, 1])
    with pytest.raises(CoherenceError, match="more than one run"):
        open_run(tmp_path)


def test_a_list_keeps_its_order_and_every_entry(tmp_path):
    paths = save_networks(tmp_path, ["net_5.pt", "net_7.pt", "net_9.pt"], epoch=[5, 7, 9])
    paths[1].unlink()
    run = open_run(paths)
    assert steps(run) == [5, 7, 9]
    with pytest.raises(CheckpointError, match="does not exist"):
        run.read(run.checkpoints[1], network())

    backwards = open_run(paths[::-1])
    assert [(c.step, c.path) for c in backwards.checkpoints] == list(enumerate(map(str, paths[::-1])))
    assert backwards.notes[0].kind == Kind.STEPS


@pytest.mark.parametrize("limit", ["MAX_CHECKPOINTS", "MAX_FILES"])
def test_a_folder_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    save_networks(tmp_path, ["1.pt", "2.pt", "3.pt"])
    monkeypatch.setattr(discovery, limit, 2)
    with pytest.raises(CoherenceError, match="holds over 2"):
        open_run(tmp_path)


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        ("nowhere", {}, "nowhere does not exist"),
        ([], {}, "no checkpoints"),
        (["nowhere.pt"], {}, "nowhere.pt: the file does not exist"),
        ([{}], {}, "holds paths, not dict"),
        (".", {"weights": "swa"}, "auto, raw or ema"),
    ],
)
def test_bad_arguments(run, options, message):
    with pytest.raises(CoherenceError, match=message):
        open_run(run, **options)
