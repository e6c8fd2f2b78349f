"""A run's data. A source is cut as test | validation | pool | train, any other dataset as test | pool."""

from dataclasses import dataclass
from functools import cached_property

import timm
import torch

from ..checkpoints import splits
from ..checkpoints.plan import Target
from ..checkpoints.splits import MEAN, STD, Part
from ..data import decode_images
from . import audio, corruptions
from .plan import is_audio


@dataclass(frozen=True)
class Splits(splits.Splits):
    @cached_property
    def classes(self) -> int:
        return int(self.validation.labels.max()) + 1

    def test(self, target: Target) -> Part:
        return self._known(super().test(target), target)

    def pool(self, target: Target) -> Part:
        if self.run.family == "published" and target.corruption:  # large images are slow to corrupt
            sizes = self.run.sizes
            return self._part(target.dataset, sizes.test + sizes.validation, 100, target.corruption)
        return self._known(super().pool(target), target)

    def _known(self, part: Part, target: Target) -> Part:
        """Without the classes that the source lacks."""
        return part[part.labels < self.classes] if target.kind == "natural" else part

    def _part(self, dataset: str, start: int, count: int, corruption: str | None = None) -> Part:
        if self.run.is_text:
            return super()._part(dataset, start, count)
        corrupt = corruptions.ALL[corruption] if corruption else torch.clone
        if is_audio(self.run):
            waves, labels = audio.read(self.catalog.folder, dataset, slice(start, start + count))
            return Part(audio.log_mel(corrupt(waves)), labels)
        cells, labels = self.catalog.rows(dataset, range(start, start + count))
        mean, std = MEAN, STD
        if self.run.family == "published":
            config = timm.get_pretrained_cfg(self.run.network)
            mean, std = torch.tensor(config.mean), torch.tensor(config.std)
        images = corrupt(decode_images(cells, self.run.size)).clamp(0, 1)
        images = images.sub_(mean.view(3, 1, 1)).div_(std.view(3, 1, 1))
        return Part(images.contiguous(memory_format=torch.channels_last), labels)
