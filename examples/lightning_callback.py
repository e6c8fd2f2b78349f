"""Pick a checkpoint from inside Lightning. Needs the `lightning` and `demo` extras."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from neural_coherence.integrations.lightning import CoherenceCallback


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels)

    def validation_step(self, batch):
        images, labels = batch
        self.log("val_acc", (self.network(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-2)


torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
images = pixels.float() / 16
train = DataLoader(TensorDataset(images[:1400], labels[:1400]), batch_size=128, shuffle=True)
validation = DataLoader(TensorDataset(images[1400:1700], labels[1400:1700]), batch_size=300)
target = images[1700:1705] + 0.3 * torch.randn(5, 64)  # five unlabeled images from a noisy scanner

coherence = CoherenceCallback(target=target, restore=True)
trainer = lightning.Trainer(default_root_dir="runs/lightning", max_epochs=10, callbacks=[coherence])
trainer.fit(Classifier(), train, validation)

print(coherence.choice)
trainer.save_checkpoint("runs/lightning/best.ckpt")
