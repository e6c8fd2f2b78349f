"""A run's data, cut into disjoint parts and made ready for its network."""

from dataclasses import dataclass
from functools import cached_property

import torch

from ..data import Catalog, decode_images
from .corruptions import CORRUPTIONS
from .plan import Run, Target

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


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
        return self._part(self.run.source, sizes.test, sizes.validation)

    def train(self) -> Part:
        sizes = self.run.sizes
        return self._part(self.run.source, sizes.test + sizes.validation + sizes.pool, sizes.train)

    def test(self, target: Target) -> Part:
        return self._part(target.dataset, 0, self.run.sizes.test, target.corruption)

    def pool(self, target: Target) -> Part:
        sizes = self.run.sizes
        if target.dataset == self.run.source:
            return self._part(target.dataset, sizes.test + sizes.validation, sizes.pool, target.corruption)
        return self._part(target.dataset, sizes.test, sizes.large_pool)

    def probe(self, target: Target) -> Part:
        sizes = self.run.sizes
        return self._part(target.dataset, sizes.test + sizes.large_pool, sizes.probe)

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
