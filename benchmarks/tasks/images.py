"""Five problems that are derived from labelled images, and a small network that is trained on each.

binary        whether the image's class is in the first half of the classes
embedding     whether the image's nearest neighbour is of its class
segmentation  the class at each pixel of a collage of two images, cut along a random line
multi-label   the classes in that collage
regression    the share of that collage that shows the first half of the classes
"""

from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn import metrics
from torch import Tensor, nn
from torch.nn import functional

import neural_coherence as nc

from ..checkpoints.corruptions import CORRUPTIONS
from ..data import Catalog, decode_images
from .plan import NO_SHIFT, Run

SIZE, BATCH, CHECKPOINTS, STEPS_BETWEEN = 32, 32, 12, 40
POOL, EXAM, VALIDATION, TRAINING = range(100), range(100, 500), range(500, 800), range(800, 3800)


class Network(nn.Module):
    def __init__(self, task: str, norm: str, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, stride in ((3, 16, 2), (16, 32, 1), (32, 48, 2), (48, 64, 1)):
            normalise = nn.BatchNorm2d(after) if norm == "batch" else nn.GroupNorm(4, after)
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), normalise, nn.ReLU()]
        self.body, self.task = nn.Sequential(*layers), task
        width = {"binary": 1, "regression": 1, "embedding": 32}.get(task, classes)
        self.head = nn.Conv2d(64, width, 3, padding=1) if task == "segmentation" else nn.Linear(256, width)

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(images - 0.5)
        if self.task == "segmentation":
            return functional.interpolate(self.head(features), size=SIZE, mode="bilinear")
        outputs = self.head(functional.avg_pool2d(features, 4).flatten(1))
        return functional.normalize(outputs) if self.task == "embedding" else outputs


class Images:
    counts = (5, 20, 100)

    def __init__(self, run: Run, catalog: Catalog, folder: Path) -> None:
        self.run, self.catalog, self.folder = run, catalog, folder
        torch.manual_seed(0)
        self.model = Network(run.task, run.variant, self.classes)

    @cached_property
    def classes(self) -> int:
        return int(self.catalog.rows(self.run.source, VALIDATION)[1].max()) + 1

    def examples(self, target: str, rows: range) -> tuple[Tensor, Tensor]:
        is_source = target == NO_SHIFT or target in CORRUPTIONS
        cells, classes = self.catalog.rows(self.run.source if is_source else target, rows)
        images = decode_images(cells, SIZE)
        images = CORRUPTIONS[target](images).clamp(0, 1) if target in CORRUPTIONS else images
        return images, classes

    def posed(self, images: Tensor, classes: Tensor, seed: int = 0) -> tuple[Tensor, Tensor]:
        """The inputs and labels of this run's task."""
        half = self.classes // 2
        if self.run.task in ("binary", "embedding"):
            return images, (classes < half).float() if self.run.task == "binary" else classes
        angle, offset = torch.rand(2, len(images), 1, 1, generator=torch.Generator().manual_seed(seed))
        axis = torch.linspace(-1, 1, SIZE)
        is_own = axis * (angle * 2 * torch.pi).cos() + axis[:, None] * (angle * 2 * torch.pi).sin()
        is_own = is_own > (offset - 0.5) * 0.8
        masks = torch.where(is_own, classes[:, None, None], classes.roll(1)[:, None, None])
        labels = {
            "segmentation": masks,
            "multi-label": torch.zeros(len(masks), self.classes).scatter(1, masks.flatten(1), 1),
            "regression": (masks < half).float().mean((1, 2)),
        }
        return torch.where(is_own[:, None], images, images.roll(1, 0)), labels[self.run.task]

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.run.task == "segmentation":
            return functional.cross_entropy(outputs, labels)
        if self.run.task == "embedding":  # supervised contrastive
            is_other = ~torch.eye(len(labels), dtype=torch.bool)
            logs = (outputs @ outputs.T / 0.1).where(is_other, -1e4).log_softmax(1)
            return -logs[(labels == labels[:, None]) & is_other].mean()
        is_number = self.run.task == "regression"
        loss = functional.mse_loss if is_number else functional.binary_cross_entropy_with_logits
        return loss(outputs.view_as(labels), labels)

    @torch.no_grad()
    def score(self, model: nn.Module, images: Tensor, labels: Tensor) -> float:
        """By scikit-learn, so that the truth owes nothing to the code under test."""
        outputs = torch.cat([model(part) for part in images.split(100)])
        match self.run.task:
            case "binary":
                return metrics.accuracy_score(labels, outputs[:, 0] > 0)
            case "multi-label":
                return metrics.f1_score(labels, outputs > 0, average="micro")
            case "regression":
                return metrics.r2_score(labels, outputs[:, 0])
            case "segmentation":
                truth, predicted = labels[:, ::4, ::4], outputs[..., ::4, ::4].argmax(1)
                return metrics.jaccard_score(truth.flatten(), predicted.flatten(), average="macro")
        return metrics.accuracy_score(labels, labels[(outputs @ outputs.T).fill_diagonal_(-2).argmax(1)])

    def train(self) -> dict[str, list[float]]:
        """Saves the checkpoints, and returns their scores on the source and on each target."""
        images, classes = self.examples(NO_SHIFT, TRAINING)
        exams = {target: self.posed(*self.examples(target, EXAM)) for target in self.run.targets}
        exams["source"] = self.posed(*self.examples(NO_SHIFT, VALIDATION))
        optimizer = torch.optim.AdamW(self.model.parameters(), self.run.rate, fused=True)
        steps = CHECKPOINTS * STEPS_BETWEEN
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.2, steps)
        truth: dict[str, list[float]] = {name: [] for name in exams}
        for step in range(1, steps + 1):
            rows = torch.randint(len(images), (BATCH,))
            inputs, labels = self.posed(images[rows], classes[rows], seed=step)
            self.loss(self.model.train()(inputs), labels).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            if step % STEPS_BETWEEN == 0:
                save_file(self.model.eval().state_dict(), self.folder / f"step-{step}.safetensors")
                for name, exam in exams.items():
                    truth[name].append(float(self.score(self.model, *exam)))
        return truth

    def measure(self, scores: list[float], store: Path) -> None:
        nc.measure(
            self.model,
            self.folder,
            source=self.posed(*self.examples(NO_SHIFT, VALIDATION)),
            targets={target: self.posed(*self.examples(target, POOL)) for target in self.run.targets},
            source_score=scores,
            task=self.run.task,
            only_for="auto" if self.run.task != "embedding" else None,
            groups=len(POOL),
            store=store,
            precision="float32",
            diagnose=False,
        )
