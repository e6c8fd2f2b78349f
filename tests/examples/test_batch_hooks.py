"""Lightning's batch hooks reach source and target as they reach a validation batch."""

import lightning
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import neural_coherence as nc
from neural_coherence.integrations.lightning import CoherenceCallback

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randint(256, (8, 4), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
Y = torch.arange(8) % 3
PAIRS = list(zip(X, Y, strict=True))


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def scale(self, batch, _):
    x, y = batch
    return x / 255 + (5 if self.trainer.training else 0), y


class Data(lightning.LightningDataModule):
    on_after_batch_transfer = scale

    def train_dataloader(self):
        return DataLoader(PAIRS, 4)

    val_dataloader = train_dataloader


def hooked(**hooks):
    return type("Hooked", (Classifier,), hooks)()


def moments(model, source, target):
    recorder = nc.Recorder(model, source=source, target=target)
    recorder.record(0, 0.5)
    return recorder.trajectories.source[-1], recorder.trajectories.target[-1]


def test_a_datamodules_hook_in_the_callback(tmp_path):
    model, callback = Classifier(), CoherenceCallback(target=X[:3], folder=None)
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=[callback], accelerator="cpu", default_root_dir=tmp_path, **quiet
    )
    trainer.fit(model, Data())
    run = callback.recorder.trajectories
    torch.testing.assert_close((run.source[-1], run.target[-1]), moments(model.net, X / 255, X[:3] / 255))


@pytest.mark.parametrize(
    ("hooks", "source"),
    [
        ({"on_before_batch_transfer": scale}, PAIRS),
        ({"on_after_batch_transfer": scale}, X),
        ({"on_after_batch_transfer": lambda self, x, _: x / 255}, X),
        (
            {"transfer_batch_to_device": lambda self, b, device, _: (b[0] / 255, b[2])},
            [(x, "a", 1) for x in X],
        ),
        ({"on_after_batch_transfer": lambda self, b, _: (b["x"] / 255, b["label"])}, {"x": X, "label": Y}),
    ],
)
def test_a_module_without_a_trainer(hooks, source):
    model = hooked(**hooks)
    torch.testing.assert_close(moments(model, source, X[:3]), moments(model.net, X / 255, X[:3] / 255))
    assert model.training
    with pytest.raises(RuntimeError, match="not attached"):
        _ = model.trainer


@pytest.mark.parametrize(
    ("hook", "target"),
    [
        (lambda self, batch, _: batch.images, X),
        (lambda self, batch, _: (batch[0] - batch[0].float().mean(0), batch[1]), X),
        (lambda self, batch, _: (self.net[0](batch[0].float())[:, :4], batch[1]), X),
        (scale, X / 255),
    ],
)
def test_a_hook_that_cannot_be_applied_is_refused(hook, target):
    with pytest.raises(nc.CoherenceError, match="on_after_batch_transfer cannot be applied"):
        moments(hooked(on_after_batch_transfer=hook), PAIRS, target)
