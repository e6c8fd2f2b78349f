"""Event files as Lightning, the Hugging Face Trainer and SummaryWriter write them, and exported tables."""

import os
import sys

import pytest
import torch
import transformers as hf
from lightning.pytorch.callbacks import ModelCheckpoint
from runs.opening import open_run
from runs.small_runs import save_networks, scores
from runs.test_lightning import Classifier, assert_is_the_live_run, fit
from torch.utils.tensorboard import SummaryWriter

from neural_coherence._errors import CoherenceError, MissingExtraError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

ACCURACIES = [0.25, 0.5, 0.875, 0.75]


def write(folder, at, values=ACCURACIES, tag="Accuracy/val", **options):
    with SummaryWriter(folder) as writer:
        for step, value in zip(at, values, strict=True):
            writer.add_scalar(tag, value, step, **options)
            writer.add_scalar("Loss/train", 1 - value, step)


def numbered(folder, pattern="epoch_{}.pt", numbers=range(4), **facts):
    save_networks(folder, [pattern.format(number) for number in numbers], **facts)
    return folder


def test_lightnings_default_log(tmp_path):
    module = fit(tmp_path, ModelCheckpoint(save_top_k=-1), logger=True, val_check_interval=2, max_epochs=2)
    assert not any(tmp_path.rglob("metrics.csv"))
    assert_is_the_live_run(open_run(tmp_path), module, [2, 4, 6, 8])


def test_a_resumed_lightning_run_with_a_log_for_each_start(tmp_path):
    module, resumed = Classifier(), None
    for epochs in (2, 4):
        saver = ModelCheckpoint(tmp_path / "saved", save_top_k=-1)
        fit(tmp_path, saver, module=module, logger=True, max_epochs=epochs, resumed=resumed)
        resumed = saver.best_model_path
    assert len(list(tmp_path.glob("*/version_*/events*"))) == 2
    assert_is_the_live_run(open_run(tmp_path), module, [4, 8, 12, 16])


def test_the_trainers_log_stands_in_for_its_state(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=9, **sizes))
    data = torch.utils.data.StackDataset(input_ids=torch.randint(9, (4, 3)), labels=torch.arange(4) % 2)
    every = {
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 2,
        "max_steps": 6,
        "learning_rate": 0.05,
    }
    arguments = hf.TrainingArguments(tmp_path, report_to="tensorboard", use_cpu=True, **every)
    trainer = hf.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    trainer.evaluate(torch.utils.data.Subset(data, [0]))
    expected = scores(open_run(tmp_path))
    for state in tmp_path.rglob("trainer_state.json"):
        state.unlink()
    assert ((run := open_run(tmp_path)).metric, scores(run)) == ("eval/loss", pytest.approx(expected))


@pytest.mark.parametrize(
    ("saving", "log", "at"),
    [
        ({}, ".", range(4)),
        ({"numbers": range(1, 5)}, "tb", range(4)),
        ({"pattern": "checkpoints/{}.pt"}, "runs/Jan04_10-00-00_host", range(1, 5)),
        ({}, "logs", range(49, 200, 50)),
        ({"step": [30, 60, 90, 120], "epoch": range(4)}, "logs", range(4)),
        ({"pattern": "step_{}.pt", "numbers": range(10, 41, 10)}, "logs", range(10, 41, 10)),
    ],
)
def test_a_summary_writer_may_count_epochs_or_steps(tmp_path, saving, log, at):
    write(numbered(tmp_path, **saving) / log, at, new_style=log == "tb")
    assert ((run := open_run(tmp_path)).metric, scores(run)) == ("Accuracy/val", ACCURACIES)


def test_a_folder_for_each_split_or_curve(tmp_path):
    write(numbered(tmp_path / "a") / "train", range(4), [1, 1, 1, 1], "acc")
    write(tmp_path / "a" / "val", range(4), tag="acc")
    with SummaryWriter(numbered(tmp_path / "b") / "logs") as writer:
        writer.add_image("inputs", torch.rand(3, 200, 200), 0)
        for epoch, value in enumerate(ACCURACIES):
            writer.add_scalars("Accuracy", {"train": 1.0, "val": value}, epoch)
    assert scores(open_run(tmp_path / "a")) == scores(open_run(tmp_path / "b")) == ACCURACIES


@pytest.mark.parametrize("second", ["runs/first", "runs/second"])
def test_a_resumed_runs_rows_win_and_a_torn_end_is_dropped(tmp_path, second):
    write(numbered(tmp_path) / "runs/first", range(3), [0.25, 0.5, 0.125])
    (first,) = tmp_path.glob("runs/first/*")
    os.truncate(first, first.stat().st_size - 5)
    write(tmp_path / second, [2, 3], ACCURACIES[2:])
    assert scores(open_run(tmp_path)) == ACCURACIES


def test_of_two_runs_logs_only_a_named_one_is_used(tmp_path):
    write(numbered(tmp_path) / "runs/own", range(4))
    assert open_run(tmp_path / "epoch_0.pt").lacks_scores
    write(tmp_path / "runs/other", range(1, 5), [0, 0, 0, 0])
    assert open_run(tmp_path).lacks_scores
    assert scores(open_run(tmp_path, scores=tmp_path / "runs/own")) == ACCURACIES
    with pytest.raises(CoherenceError, match="two runs"):
        open_run(tmp_path, scores=tmp_path / "runs")


@pytest.mark.parametrize(
    ("epochs", "at"), [([5, 10, 15, 20], range(20)), (range(4), range(40)), (range(4), range(0, 600, 100))]
)
def test_steps_that_cannot_be_placed_give_no_score(tmp_path, epochs, at):
    write(numbered(tmp_path, numbers=epochs), at, at)
    assert (run := open_run(tmp_path)).lacks_scores
    assert "Accuracy/val" in run.notes[0]
    with pytest.raises(CoherenceError, match="which checkpoint"):
        open_run(tmp_path, scores=tmp_path)


def test_a_log_that_cannot_be_read(tmp_path, monkeypatch):
    (numbered(tmp_path) / "events.out.tfevents.1.host").write_text(
        "version https://git-lfs.github.com/spec/v1"
    )
    with pytest.raises(CoherenceError, match="git lfs pull"):
        open_run(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    assert "tensorboard extra" in open_run(tmp_path).notes[0]
    with pytest.raises(MissingExtraError):
        open_run(tmp_path, scores=tmp_path)


def table(path, header, rows):
    path.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in [header, *rows]))
    return path


def test_tensorboards_export(tmp_path):
    numbered(tmp_path, step=[30, 60, 90, 120], epoch=range(4))
    rows = [(1.7e9, step, value) for step, value in [(2, 0.0), *enumerate(ACCURACIES)]]
    named = table(tmp_path / "run-best_1-tag-val_loss (1).csv", ["Wall time", "Step", "Value"], rows)
    run = open_run(tmp_path, scores=named)
    assert (run.metric, run.higher_is_better, scores(run)) == ("val_loss", False, ACCURACIES)
    with pytest.raises(CoherenceError, match="higher-is-better"):
        open_run(tmp_path, scores=(bare := named.rename(tmp_path / "version_0.csv")))
    assert scores(open_run(tmp_path, scores=bare, metric="val_acc")) == ACCURACIES


def wandb_chart(path, axis, at, runs=("best-sweep-3",)):
    names = [f"{run} - {curve}" for run in runs for curve in ("_step", "val/acc")[axis == "Step" :]]
    header = [axis, *(name + end for name in names for end in ("", "__MIN", "__MAX"))]
    rows = [[x, *[value] * 3 * len(names)] for x, value in zip(at, ACCURACIES, strict=True)]
    return table(path / "wandb_export.csv", header, rows)


@pytest.mark.parametrize(
    ("axis", "at"), [("epoch", range(4)), ("train/global_step", range(3, 13, 3)), ("Step", range(3, 13, 3))]
)
def test_wandbs_export(tmp_path, axis, at):
    numbered(tmp_path, step=[3, 6, 9, 12], epoch=range(4))
    run = open_run(tmp_path, scores=wandb_chart(tmp_path, axis, at))
    assert (run.metric, scores(run)) == ("val/acc", ACCURACIES)


def test_wandbs_count_of_calls_and_several_runs_are_refused(tmp_path):
    numbered(tmp_path, step=[3, 6, 9, 12])
    with pytest.raises(CoherenceError, match="x axis"):
        open_run(tmp_path, scores=wandb_chart(tmp_path, "Step", [1, 5, 9, 13]))
    chart = wandb_chart(tmp_path, "trainer/global_step", [3, 6, 9, 12], runs=["a", "b"])
    with pytest.raises(CoherenceError, match="2 runs"):
        open_run(tmp_path, scores=chart)
    assert scores(open_run(tmp_path, scores=chart, metric="b - val/acc")) == ACCURACIES
