"""Published ImageNet models as backbones: their features on each target, and a new head's accuracy."""

from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.transforms.v2.functional import normalize

from ..checkpoints.splits import Part
from ..data import Catalog, decode_images
from ..shipping import scoring
from ..shipping.plan import IMAGENET, PUBLISHED

BACKBONES = {
    "development": PUBLISHED["development"],
    "test": (
        "mobilenetv2_100.ra_in1k",
        "mobilenetv3_large_100.ra_in1k",
        "resnet34.a1_in1k",
        "resnet50.a1_in1k",
        "convnext_tiny.fb_in1k",
        "deit_small_patch16_224.fb_in1k",
    ),
}
TARGETS = {
    "development": ("eurosat", "food10", "flowers5", "cifar10", "mnist_m", "pacs_cartoon"),
    "test": ("dtd10", "gtsrb", "stl10", "pacs_sketch", "aerial_rsscn7", "usps"),
}
SIZE, POOL, PROBED = 128, 120, 400


def features_of(
    backbone: str, targets: tuple[str, ...], catalog: Catalog, folder: Path
) -> dict[str, np.ndarray]:
    """By target: its pool's features and labels, and a linear probe's accuracy. ImageNet's is `source`."""
    path = folder / f"backbone-{backbone}.safetensors"
    if not path.exists():
        sized = {"img_size": SIZE} if "patch" in backbone else {}
        model = timm.create_model(backbone, pretrained=True, **sized).to(memory_format=torch.channels_last)
        read = partial(_read, catalog, model.eval().pretrained_cfg)
        found = {"source": np.array(scoring.accuracy(model, read(IMAGENET, PROBED), IMAGENET))}
        model.reset_classifier(0)
        for name in targets:
            part = read(name, POOL + PROBED)
            features, labels = scoring.logits(model, part).numpy(), part.labels.numpy()
            found |= {f"{name}/pool": features[:POOL], f"{name}/labels": labels[:POOL]}
            found[f"{name}/accuracy"] = np.array(_probed(features[POOL:], labels[POOL:]))
        save_file(found, path)
    return load_file(path)


def _read(catalog: Catalog, recipe: dict, dataset: str, count: int) -> Part:
    cells, labels = catalog.rows(dataset, range(count))
    images = normalize(decode_images(cells, SIZE), recipe["mean"], recipe["std"])
    return Part(images.contiguous(memory_format=torch.channels_last), labels)


def _probed(features: np.ndarray, labels: np.ndarray) -> float:
    head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(1, 4, 7)))
    return 100 * cross_val_score(head, features, labels, cv=KFold(5)).mean()
