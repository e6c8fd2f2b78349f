"""A run's data, cut into disjoint parts and made ready for its network."""

from dataclasses import dataclass
from functools import cached_property

import torch

from ..data import Catalog, decode_images
from .corruptions import CORRUPTIONS
from .plan import Run, Target

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
NOISY = 0.3  # the share of the training labels that are random
WATERMARK = 0.2  # in deviations of the pixels: so faint that a network learns the content first


@dataclass(frozen=True)
class Part:
    inputs: torch.Tensor | dict[str, torch.Tensor]
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | torch.Tensor) -> "Part":
        if isinstance(self.inputs, torch.Tensor):
            return Part(self.inputs[rows], self.labels[rows])
        longest = self.inputs["attention_mask"][rows].sum(1).max()
        return Part({key: value[rows, :longest] for key, value in self.inputs.items()}, self.labels[rows])


@dataclass(frozen=True)
class Splits:
    """A source is cut as test | validation | pool | train, any other dataset as test | pool | probe."""

    catalog: Catalog
    run: Run

    @cached_property
    def validation(self) -> Part:
        sizes = self.run.sizes
        return self._marked(self._part(self.run.source, sizes.test, sizes.validation))

    def train(self) -> Part:
        sizes = self.run.sizes
        part = self._part(self.run.source, sizes.test + sizes.validation + sizes.pool, sizes.train)
        return _relabelled(part) if self.run.flaw == "noisy labels" else self._marked(part)

    def test(self, target: Target) -> Part:
        return self._of_target(target, 0, self.run.sizes.test)

    def pool(self, target: Target) -> Part:
        sizes = self.run.sizes
        if target.dataset == self.run.source:
            return self._of_target(target, sizes.test + sizes.validation, sizes.pool)
        return self._of_target(target, sizes.test, sizes.large_pool)

    def probe(self, target: Target) -> Part:
        sizes = self.run.sizes
        return self._part(target.dataset, sizes.test + sizes.large_pool, sizes.probe)

    def _of_target(self, target: Target, start: int, count: int) -> Part:
        part = self._part(target.dataset, start, count, target.corruption)
        return self._marked(part) if target.kind == "no-shift" else part

    def _marked(self, part: Part) -> Part:
        return _watermarked(part) if self.run.flaw == "watermark" else part

    def _part(self, dataset: str, start: int, count: int, corruption: str | None = None) -> Part:
        cells, labels = self.catalog.rows(dataset, range(start, start + count))
        if self.run.is_text:
            from transformers import AutoTokenizer

            tokens = AutoTokenizer.from_pretrained(self.run.network)(
                cells, padding=True, truncation=True, max_length=self.run.size, return_tensors="pt"
            )
            return Part({key: tokens[key] for key in ("input_ids", "attention_mask")}, labels)
        images = decode_images(cells, self.run.size)
        if corruption:
            images = CORRUPTIONS[corruption](images).clamp(0, 1)
        images = (images - MEAN.view(3, 1, 1)) / STD.view(3, 1, 1)
        return Part(images.contiguous(memory_format=torch.channels_last), labels)


def _relabelled(part: Part) -> Part:
    """The rows are shuffled, so a neighbour's label is a random one."""
    count = round(NOISY * len(part))
    return Part(part.inputs, torch.cat([part.labels[:count].roll(1), part.labels[count:]]))


def _watermarked(part: Part) -> Part:
    """A shortcut: each class has a texture of its own."""
    tiles = [
        torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(one)) for one in part.labels.tolist()
    ]
    marks = torch.stack(tiles).tile(part.inputs.shape[-1] // 4, part.inputs.shape[-1] // 4)
    return Part((part.inputs + WATERMARK * marks).contiguous(memory_format=torch.channels_last), part.labels)
