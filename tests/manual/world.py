"""What the manual takes its reader to have: a trained run, folders of images, a model, some data.

For a new page, write the files that it needs in `build`, and add its variables to `NAMES`.
"""

import shutil
from pathlib import Path

import lightning
import numpy as np
import timm
import torch
import transformers
import yaml
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc

ARCHITECTURE, CLASSES, SIZE, EPOCHS = "test_resnet", 3, 16, 6
WORDS = ["[PAD]", "[UNK]", "a", "and", "another", "bad", "good", "sentence"]
TRIAL = f"""
import timm, torch

def build():
    return timm.create_model("{ARCHITECTURE}", num_classes={CLASSES})

def train(mixture):
    return build()
"""


def images(count: int, haze: float = 0) -> tuple[Tensor, Tensor]:
    """Noise in which the brightest channel is the class. Haze is the shift."""
    labels = torch.arange(count) % CLASSES
    pixels = 0.7 * torch.rand(count, 3, SIZE, SIZE) + 0.2 * torch.eye(3)[labels, :, None, None]
    return pixels.lerp(torch.ones(()), haze), labels


def build(root: Path) -> None:
    torch.manual_seed(0)
    _train_as_timm_would(root / "runs/exp1")
    _train_as_timm_would(root / "runs/exp2")
    for folder in ("data/val", "data/photos"):
        _save_images(root / folder, *images(36 if "val" in folder else 12))
    _save_images(root / "data/sketches", *images(12, haze=0.6))
    for folder, haze in {"photos": 0.3, "scans": 0.6, "few": 0.5, "night": -0.1, "rain": 0.4}.items():
        _save_images(root / folder, images(5, haze)[0].clamp(0, 1))
    shutil.copytree(root / "runs/exp1", root / "runs/digits")
    shutil.copy(root / "runs/exp1/checkpoint-1.pth.tar", root / "photos.pt")
    shutil.copy(root / "runs/exp1/checkpoint-2.pth.tar", root / "sketches.pt")
    (root / "trial.py").write_text(TRIAL)
    nc.measure(None, root / "runs/exp1", source=root / "data/val", target=root / "photos").save(
        root / "exp1.ncoh"
    )


def _network() -> nn.Module:
    return timm.create_model(ARCHITECTURE, num_classes=CLASSES)


def _loader(count: int) -> DataLoader:
    return DataLoader(TensorDataset(*images(count)), batch_size=12)


def _train_one_epoch(model: nn.Module, loader: DataLoader) -> None:
    optimiser = torch.optim.SGD(model.train().parameters(), 0.05)
    for inputs, labels in loader:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()


def _accuracy(model: nn.Module, loader: DataLoader) -> float:
    inputs, labels = loader.dataset.tensors
    return (model.eval()(inputs).argmax(1) == labels).float().mean().item()


def _train_as_timm_would(folder: Path) -> None:
    folder.mkdir(parents=True)
    model, validation, log = _network(), _loader(24), ["epoch,eval_top1"]
    for epoch in range(EPOCHS):
        _train_one_epoch(model, _loader(36))
        state = {"epoch": epoch, "arch": ARCHITECTURE, "version": 2, "state_dict": model.state_dict()}
        torch.save(state, folder / f"checkpoint-{epoch}.pth.tar")
        log.append(f"{epoch},{100 * _accuracy(model, validation)}")
    (folder / "summary.csv").write_text("\n".join(log))
    arguments = {"model": ARCHITECTURE, "img_size": SIZE, "crop_pct": 1.0, "mean": [0.0], "std": [1.0]}
    (folder / "args.yaml").write_text(yaml.safe_dump(arguments))


def _save_images(folder: Path, pixels: Tensor, labels: Tensor | None = None) -> None:
    for index, image in enumerate(pixels):
        place = folder if labels is None else folder / f"class-{labels[index]}"
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * image.permute(1, 2, 0).numpy())).save(place / f"{index}.png")


class _Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = _network()

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


def _tokenizer():
    return transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)})


def _text_classifier():
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=len(_tokenizer()), **shape)
    )


def _texts() -> list[dict]:
    reviews = {"a bad sentence": 0, "good": 1, "bad and another bad": 0, "a good sentence": 1}
    return [{**_tokenizer()(text), "label": label} for text, label in reviews.items()]


# Each is made when a snippet first reads it without having defined it.
NAMES = {
    "model": _network,
    "source_images": lambda: images(36)[0],
    "five_images": lambda: images(5, haze=0.3)[0],
    "run": lambda: nc.load("exp1.ncoh"),
    # A loop of one's own
    "train_loader": lambda: _loader(24),
    "validation_loader": lambda: _loader(36),
    "train_one_epoch": lambda: _train_one_epoch,
    "accuracy": lambda: _accuracy,
    # Lightning
    "module": _Module,
    # Hugging Face
    "bert": _text_classifier,
    "tokenizer": _tokenizer,
    "train_texts": _texts,
    "validation_texts": _texts,
}
