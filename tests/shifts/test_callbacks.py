import copy

import lightning
import pytest
import torch
import transformers
from shifts.patterns import FIVE, SOURCE, UNSEEN, accuracy, hazy, images, trained
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc
from neural_coherence.integrations import lightning as with_lightning
from neural_coherence.integrations import transformers as with_transformers

TARGET = hazy(UNSEEN[0]), UNSEEN[1]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = trained().train()

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


def fitted(folder, source=SOURCE, **options):
    callback, module = with_lightning.CoherenceCallback(target=FIVE, **options), Module()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=2, callbacks=[callback], default_root_dir=folder, **quiet)
    trainer.fit(module, *(DataLoader(TensorDataset(*one), 64) for one in (images(128, 0), source)))
    return module.cpu(), callback


def test_lightning_ends_with_the_aligned_pick(tmp_path):
    plain, _ = fitted(tmp_path, restore=True)
    module, callback = fitted(tmp_path, restore=True, align=True)
    assert accuracy(module, *TARGET) > accuracy(plain, *TARGET) + 0.15
    callback.alignment.apply(twin := copy.deepcopy(plain))
    torch.testing.assert_close(twin.state_dict(), module.state_dict())


def test_a_source_too_small_to_align_with_is_refused_before_training(tmp_path):
    with pytest.raises(nc.CoherenceError, match="takes 32 source examples"):
        fitted(tmp_path, images(8, 1), align=True)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = trained()

    def forward(self, pixel_values, labels=None):
        logits = self.network(pixel_values)
        return {"logits": logits} | (
            {} if labels is None else {"loss": nn.functional.cross_entropy(logits, labels)}
        )


def test_the_trainer_logs_the_estimate_and_ends_aligned(tmp_path):
    def rows(inputs, labels):
        return [
            {"pixel_values": one, "labels": int(label)} for one, label in zip(inputs, labels, strict=True)
        ]

    trainer = transformers.Trainer(
        model := Classifier(),
        transformers.TrainingArguments(
            tmp_path, num_train_epochs=2, eval_strategy="epoch", report_to=[], use_cpu=True
        ),
        train_dataset=rows(*images(32, 0)),
        eval_dataset=rows(*SOURCE),
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    )
    target = {"pixel_values": FIVE}
    trainer.add_callback(with_transformers.CoherenceCallback(trainer, target=target, align=True))
    trainer.train()
    assert accuracy(model, *TARGET) > accuracy(trained(), *TARGET) + 0.15
    logged = [row for row in trainer.state.log_history if "coherence/expected" in row]
    assert (
        logged[-1]["coherence/expected_low"]
        < accuracy(trained(), *TARGET)
        < logged[-1]["coherence/expected_high"]
    )
