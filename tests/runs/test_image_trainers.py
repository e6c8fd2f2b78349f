"""Runs of timm's own saver, and folders laid out as the ConvNeXt and torchvision scripts leave them."""

import argparse
import json
import re
import shutil
from types import SimpleNamespace

import pytest
import timm
import torch
import torchvision
import yaml
from runs.opening import open_run
from runs.small_runs import assert_same, assert_same_trajectories, halved, reasons, scores, snapshot, steps
from timm.utils import CheckpointSaver, ModelEmaV3, update_summary

import neural_coherence as nc
from neural_coherence._errors import CoherenceError
from neural_coherence._export.writing import write_checkpoint

TOP1 = [40.0, 62.5, 55.0, 70.25]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("timm")
    args = argparse.Namespace(
        model="test_resnet", num_classes=3, gp="max", img_size=32, eval_metric="top1", model_kwargs={}
    )
    (folder / "args.yaml").write_text(yaml.safe_dump(vars(args)))
    model = timm.create_model(args.model, num_classes=3, global_pool=args.gp)
    ema, optimizer = ModelEmaV3(model, decay=0.5), torch.optim.Adam(model.parameters())
    saver = CheckpointSaver(
        model, optimizer, args, ema, checkpoint_dir=folder, recovery_dir=folder, max_history=3
    )
    live = SimpleNamespace(folder=folder, raw=[], ema=[])
    live.examples = {"source": torch.randn(6, 3, 32, 32), "target": torch.rand(3, 3, 32, 32)}
    live.recorder = nc.Recorder(ema.module, **live.examples)
    for epoch, top1 in enumerate(TOP1):
        model(torch.randn(4, 3, 32, 32)).square().mean().backward()
        optimizer.step()
        ema.update(model)
        saver.save_recovery(epoch, batch_idx=0)
        validated = {"loss": 1 / top1, "top1": top1}
        update_summary(epoch, {"loss": 1.0}, validated, folder / "summary.csv", 0.1, write_header=not epoch)
        saver.save_checkpoint(epoch, metric=top1)
        live.raw.append(snapshot(model))
        live.ema.append(snapshot(ema.module))
        if epoch:  # the saver evicts the first
            live.recorder.record(epoch, top1)
    return live


def test_timm_moments_are_those_of_the_live_model(trained):
    measured = nc.measure(None, trained.folder, device="cpu", **trained.examples)
    assert_same_trajectories(measured, trained.recorder.trajectories)


def test_timm_scores_go_with_the_ema_weights(trained):
    run = open_run(trained.folder)
    assert (run.trainer, run.weights, run.metric, run.higher_is_better) == ("timm", "EMA", "eval_top1", True)
    assert (steps(run), scores(run)) == ([1, 2, 3], TOP1[1:])
    assert {"last.pth.tar", "model_best.pth.tar", "recovery-3-0.pth.tar"} <= reasons(run).keys()
    assert run.config_places == (str(trained.folder),)
    model = run.model(None).model
    assert model.global_pool.pool_type == "max"
    for checkpoint in run.checkpoints:
        assert_same(run.read(checkpoint, model), trained.ema[checkpoint.step])


def test_timm_raw_weights_have_no_logged_score(trained):
    run = open_run(trained.folder, weights="raw")
    assert (run.weights, scores(run)) == ("raw", [None] * 3)
    assert_same(run.read(run.checkpoints[0], run.model(None).model), trained.raw[1])
    with pytest.raises(CoherenceError, match="eval_loss was not measured on the raw weights"):
        open_run(trained.folder, weights="raw", metric="loss")


def test_a_users_table_is_about_the_weights_that_timm_validates_unless_told(trained):
    table = trained.folder / "summary.csv"
    for weights, expected in (("auto", "EMA"), ("raw", "raw")):
        run = open_run(trained.folder, scores=table, weights=weights)
        assert (run.weights, scores(run)) == (expected, TOP1[1:])


def test_timm_checkpoints_suffice_without_their_folder(trained, tmp_path):
    for path in trained.folder.glob("checkpoint-*"):
        shutil.copy(path, tmp_path)
    shutil.copy(tmp_path / "checkpoint-2.pth.tar", tmp_path / "milestone-2.pth.tar")
    run = open_run(tmp_path)
    assert (scores(run), list(reasons(run))) == (TOP1[1:], ["milestone-2.pth.tar"])
    model = run.model(None).model
    assert (model.num_classes, model.pretrained_cfg["input_size"]) == (3, (3, 32, 32))


def test_a_resumed_or_half_written_summary(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    update_summary(
        2, {"loss": 1.0}, {"loss": 1.0, "top1": 56.0}, folder / "summary.csv", 0.1, write_header=True
    )
    with (folder / "summary.csv").open("a") as summary:
        summary.write("4,0.9")
    assert scores(open_run(folder)) == TOP1[1:]  # the weights of that second epoch 2 were never saved
    (folder / "summary.csv").write_text("")
    assert scores(open_run(folder)) == TOP1[1:]


@pytest.mark.parametrize("in_config", [False, True])
def test_timm_is_given_no_file_to_load(trained, tmp_path, in_config):
    folder, missing = shutil.copytree(trained.folder, tmp_path / "run"), str(tmp_path / "missing.pth")
    args = yaml.safe_load((folder / "args.yaml").read_text())
    loads = {"checkpoint_path": missing, "pretrained": True, "pretrained_cfg": {"file": missing}}
    args["model_kwargs"] = loads | {"pretrained_cfg_overlay": {"file": missing, "mean": [0.1, 0.2, 0.3]}}
    if in_config:
        recipe = timm.get_pretrained_cfg("test_resnet").to_dict(remove_source=True)
        config = {"architecture": "test_resnet", "pretrained_cfg": recipe | {"file": missing}}
        (folder / "config.json").write_text(json.dumps(config))
        args["model"] = f"local-dir:{folder}"
    (folder / "args.yaml").write_text(yaml.safe_dump(args))
    model = open_run(folder).model(None).model
    assert (model.num_classes, list(model.pretrained_cfg["mean"])) == (3, [0.1, 0.2, 0.3])


@pytest.mark.parametrize("use_ema", [True, False])
def test_timm_loads_what_is_written(trained, tmp_path, use_ema):
    run = open_run(trained.folder)
    model = run.model(None).model
    write_checkpoint(run, halved(trained.ema[1]), run.checkpoints[-1], model, tmp_path / "mean.pth.tar")
    timm.models.load_checkpoint(model, str(tmp_path / "mean.pth.tar"), use_ema=use_ema)
    assert_same(model.state_dict(), halved(trained.ema[1]))


def in_original_convnext_names(state):
    renames = [
        (r"^stem\.", "downsample_layers.0."),
        (r"^stages\.(\d)\.downsample\.", r"downsample_layers.\1."),
        (r"blocks\.", ""),
        ("conv_dw", "dwconv"),
        (r"mlp\.fc", "pwconv"),
        (r"^head\.norm", "norm"),
        (r"^head\.fc", "head"),
    ]
    for pattern, replacement in renames:  # the original's pointwise layers are linear, not 1x1 convolutions
        state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
    return {
        key: tensor.flatten(1) if "pwconv" in key and tensor.ndim > 1 else tensor
        for key, tensor in state.items()
    }


def test_convnext_repository(tmp_path):
    args = argparse.Namespace(model="convnext_atto", save_ckpt_num=3, input_size=64)
    raw = timm.create_model(args.model, num_classes=5).state_dict()
    weights = {"model": in_original_convnext_names(raw), "model_ema": in_original_convnext_names(halved(raw))}
    for epoch in (9, 10, "best"):
        torch.save({**weights, "epoch": epoch, "args": args}, tmp_path / f"checkpoint-{epoch}.pth")
    rows = [{"train_loss": 1, "test_acc1": e, "test_acc1_ema": e + 0.5, "epoch": e} for e in (8, 9, 10)]
    (tmp_path / "log.txt").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"train_lo')

    run, of_ema = open_run(tmp_path), open_run(tmp_path, metric="test_acc1_ema")
    assert (run.trainer, run.weights, steps(run), scores(run)) == ("ConvNeXt", "raw", [9, 10], [9, 10])
    assert (of_ema.weights, scores(of_ema)) == ("EMA", [9.5, 10.5])
    assert open_run(tmp_path, weights="ema").metric == "test_acc1_ema"
    model = run.model(None).model
    assert model.pretrained_cfg["input_size"] == (3, 64, 64)
    assert_same(run.read(run.checkpoints[0], model), raw)
    assert_same(of_ema.read(run.checkpoints[0], model), halved(raw))

    write_checkpoint(run, halved(raw), run.checkpoints[0], model, tmp_path / "mean.pth")
    assert_same(torch.load(tmp_path / "mean.pth", weights_only=False)["model"], weights["model_ema"])


def test_torchvision_references(tmp_path):
    model = torchvision.models.squeezenet1_1(num_classes=4)
    ema = torch.optim.swa_utils.AveragedModel(model)
    ema.module.load_state_dict(halved(model.state_dict()))
    args = argparse.Namespace(model="squeezenet1_1", val_crop_size=96, val_resize_size=128)
    content = {"model": model.state_dict(), "model_ema": ema.state_dict(), "lr_scheduler": {}, "args": args}
    for epoch, name in enumerate(["model_0.pth", "model_1.pth", "checkpoint.pth"]):
        torch.save({**content, "epoch": min(epoch, 1)}, tmp_path / name)

    run = open_run(tmp_path, weights="ema")
    assert (run.trainer, steps(run), run.metric) == ("torchvision", [0, 1], None)
    built = run.model(None).model
    assert (built.pretrained_cfg["input_size"], built.pretrained_cfg["crop_pct"]) == ((3, 96, 96), 0.75)
    assert_same(run.read(run.checkpoints[1], built), ema.module.state_dict())
    assert open_run(tmp_path).weights == "raw"
