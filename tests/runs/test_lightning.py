"""Runs of the real Lightning trainer."""

import inspect
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from runs.opening import open_run
from runs.small_runs import (
    assert_same,
    assert_same_trajectories,
    halved,
    network,
    reasons,
    scores,
    snapshot,
    steps,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc
from neural_coherence._errors import CoherenceError
from neural_coherence._export.writing import write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

INPUTS = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))


class Classifier(lightning.LightningModule):
    """It has no forward, a loss with a buffer, and a hyperparameter that torch's safe loader refuses."""

    def __init__(self, data: Path = Path("data")):
        super().__init__()
        self.save_hyperparameters()
        self.net = network()
        self.loss = nn.CrossEntropyLoss(weight=torch.ones(3))
        self.validated, self.losses = {}, {}

    def training_step(self, batch):
        loss = self.loss(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        loss = self.loss(self.net(batch[0]), batch[1])
        self.log("val/loss", loss)
        self.validated[self.global_step], self.losses[self.global_step] = snapshot(self), loss.item()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


class TwoOptimisers(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in (self.net[0], self.net[3])]


def fit(folder, *callbacks, module=None, resumed=None, **options):
    module, data = module or Classifier(), TensorDataset(INPUTS, torch.arange(12) % 3)
    defaults = {"logger": CSVLogger(folder), "max_epochs": 3, "log_every_n_steps": 1, "accelerator": "cpu"}
    lightning.Trainer(
        default_root_dir=folder,
        callbacks=list(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **defaults | options,
    ).fit(
        module,
        DataLoader(data, batch_size=3),
        DataLoader(data, batch_size=12),
        ckpt_path=resumed,
        weights_only=False,
    )
    return module


def assert_is_the_live_run(run, module, expected_steps):
    assert (run.trainer, run.metric, run.higher_is_better) == ("Lightning", "val/loss", False)
    assert steps(run) == expected_steps
    assert scores(run) == pytest.approx([module.losses[step] for step in expected_steps])
    for checkpoint in run.checkpoints:
        assert_same(run.read(checkpoint, module), module.validated[checkpoint.step])


@pytest.mark.parametrize(
    ("saving", "training", "expected_steps"),
    [
        ({"save_last": True}, {}, [4, 8, 12]),
        ({"filename": "{epoch}-{val/loss:.2f}", "monitor": "val/loss"}, {}, [4, 8, 12]),
        ({"filename": "best", "monitor": "val/loss"}, {}, [4, 8, 12]),
        ({}, {"val_check_interval": 2, "max_epochs": 2}, [2, 4, 6, 8]),
        ({}, {"accumulate_grad_batches": 2}, [2, 4, 6]),
        ({"every_n_train_steps": 4}, {}, [4, 8, 12]),
        ({"monitor": "val/loss"}, {"logger": False}, [4, 8, 12]),
    ],
)
def test_weights_and_scores_are_those_of_the_live_run(tmp_path, saving, training, expected_steps):
    module = fit(tmp_path, ModelCheckpoint(save_top_k=-1, **saving), **training)
    assert_is_the_live_run(open_run(tmp_path), module, expected_steps)


def test_moments_are_those_of_the_live_model(tmp_path):
    module, examples = Classifier(), {"source": INPUTS, "target": INPUTS[:4] * 2}
    recorder = nc.Recorder(module.net, **examples)

    class Record(lightning.Callback):
        def on_train_epoch_end(self, trainer, _):
            recorder.record(trainer.global_step, trainer.callback_metrics["val/loss"])

    fit(tmp_path, ModelCheckpoint(save_top_k=-1), Record(), module=module)
    measured = nc.measure(f"{inspect.getfile(network)}:network", tmp_path, device="cpu", **examples)
    assert_same_trajectories(measured, recorder.trajectories)


@pytest.mark.parametrize("at_epoch_end", [True, False])
def test_two_optimisers_count_steps_twice(tmp_path, at_epoch_end):
    saving = ModelCheckpoint(save_top_k=-1, save_on_train_epoch_end=at_epoch_end)
    module = fit(tmp_path, saving, module=TwoOptimisers())
    assert_is_the_live_run(open_run(tmp_path), module, [8, 16, 24])


@pytest.mark.parametrize("given", [".", "checkpoints"])
def test_checkpoints_in_a_folder_apart_from_the_log(tmp_path, given):
    module = fit(tmp_path, ModelCheckpoint(tmp_path / "checkpoints", save_top_k=-1))
    assert_is_the_live_run(open_run(tmp_path / given), module, [4, 8, 12])


def test_with_averaging_on_the_scores_are_those_of_the_average(tmp_path):
    module = fit(tmp_path, ModelCheckpoint(save_top_k=-1), EMAWeightAveraging(decay=0.5))
    run, raw = open_run(tmp_path), open_run(tmp_path, weights="raw")
    assert run.weights == "EMA"
    assert_is_the_live_run(run, module, [4, 8, 12])
    assert scores(raw) == [None] * 3
    last = raw.checkpoints[-1]
    assert_same(raw.read(last, module), torch.load(last.path, weights_only=False)["current_model_state"])


def test_a_monitored_training_loss_is_not_the_source_score(tmp_path):
    fit(tmp_path, ModelCheckpoint(save_top_k=-1, monitor="train_loss", save_last=True))
    run = open_run(tmp_path)
    assert (run.metric, list(reasons(run))) == ("val/loss", ["last.ckpt"])


def test_without_a_log_a_second_savers_files_get_no_stale_score(tmp_path):
    best = ModelCheckpoint(filename="best", monitor="val/loss", mode="max")
    fit(tmp_path, best, ModelCheckpoint(save_top_k=-1), logger=False)
    assert scores(open_run(tmp_path)) == [None] * 3


class Scripted(Classifier):
    """Logs 0.1 at its first validation, then 0.2, and so on."""

    def __init__(self, name="val_acc", start=0.0):
        super().__init__()
        self.name, self.start, self.step = name, start, None

    def validation_step(self, batch):
        self.log(self.name, self.start + (self.current_epoch + 1) / 10)
        self.log("counter", float(self.global_step))
        if self.step:
            self.log("step", float(self.step(self)))


@pytest.mark.parametrize(
    ("name", "mode", "higher"),
    [("val_acc", "min", True), ("val_wer", "min", False), ("val_loss", "max", True), ("gain", "max", True)],
)
def test_only_a_chosen_mode_overrules_the_name(tmp_path, name, mode, higher):
    fit(tmp_path, ModelCheckpoint(monitor=name, mode=mode, save_top_k=-1), module=Scripted(name))
    run = open_run(tmp_path)
    assert (run.metric, run.higher_is_better) == (name, higher)


def test_a_default_mode_by_which_the_run_only_gets_worse_is_refused(tmp_path):
    fit(tmp_path, ModelCheckpoint(monitor="gain", save_top_k=-1), module=Scripted("gain"), max_epochs=4)
    with pytest.raises(CoherenceError, match="--higher-is-better"):
        open_run(tmp_path)


def test_a_monitored_counter_is_no_score(tmp_path):
    fit(tmp_path, ModelCheckpoint(monitor="counter", mode="max", save_top_k=2), module=Scripted())
    assert scores(open_run(tmp_path)) == pytest.approx([0.2, 0.3])


@pytest.mark.parametrize(
    "step", [lambda m: m.current_epoch, lambda m: m.current_epoch + 1, lambda m: m.global_step]
)
def test_a_module_that_logs_its_own_step(tmp_path, step):
    module = Scripted()
    module.step = step
    fit(tmp_path, ModelCheckpoint(save_top_k=-1), module=module, max_epochs=5)
    assert scores(open_run(tmp_path)) == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])


def test_saves_between_validations_do_not_take_the_stale_stored_score(tmp_path):
    fit(tmp_path, ModelCheckpoint(monitor="val_acc", every_n_train_steps=5, save_top_k=-1), module=Scripted())
    assert scores(open_run(tmp_path)) == pytest.approx([0.125, 0.25])


def test_a_stored_score_fills_a_hole_in_the_log(tmp_path):
    fit(tmp_path, ModelCheckpoint(monitor="val_acc", save_top_k=-1), module=Scripted())
    log = next(tmp_path.rglob("metrics.csv"))
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:7]))
    assert scores(open_run(tmp_path)) == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    ("monitor", "accumulate", "expected"),
    [("val_acc", 1, [0.1, 0.2, 0.3]), ("val_acc", 3, [0.1, 0.2, 0.3]), (None, 2, [None] * 3)],
)
def test_another_runs_log_is_not_used(tmp_path, monitor, accumulate, expected):
    other = {"accumulate_grad_batches": accumulate, "enable_checkpointing": False, "max_epochs": 6}
    fit(tmp_path, module=Scripted(start=0.55), **other)
    saving = ModelCheckpoint(tmp_path / "checkpoints", monitor=monitor, save_top_k=-1)
    fit(tmp_path, saving, module=Scripted(), logger=False)
    assert scores(open_run(tmp_path)) == pytest.approx(expected)


def test_two_versions_are_two_runs(tmp_path):
    fit(tmp_path, max_epochs=1)
    fit(tmp_path, max_epochs=2)
    with pytest.raises(CoherenceError, match=r"2 runs.*\n.*version_0.*\n.*version_1"):
        open_run(tmp_path)
    assert None not in scores(open_run(sorted(tmp_path.rglob("*.ckpt"))))


def test_the_inner_network_is_read_and_written_back(tmp_path):
    module = fit(tmp_path)
    run, inner = open_run(tmp_path), network(1)
    state = run.read(run.checkpoints[-1], inner)
    assert_same(state, module.net.state_dict())
    write_checkpoint(run, halved(state), run.checkpoints[-1], inner, tmp_path / "mean.ckpt")
    loaded = Classifier.load_from_checkpoint(tmp_path / "mean.ckpt", weights_only=False)
    assert_same(loaded.net.state_dict(), halved(state))
    assert loaded.hparams.data == Path("data")
