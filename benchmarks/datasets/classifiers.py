"""Classifiers of sentiment and of spoken digits, trained from scratch. Their datasets share their labels."""

import io
import re
import zlib
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow.parquet
import soundfile
import torch
from torch import Tensor, nn

from ..data import Catalog
from .tasks import Classes, FewShot, split_rows

BUCKETS, TERMS = 1 << 15, 400  # of hashed words and pairs of words; 0 pads
BANDS = FRAMES = 32
BATCH, RATE = 32, 1e-2


def words() -> nn.Module:
    """The mean of the terms' vectors, as in fastText (Joulin et al. 2017)."""
    bag = nn.EmbeddingBag(BUCKETS, 16, padding_idx=0)
    nn.init.normal_(bag.weight, std=0.01)
    return nn.Sequential(bag, nn.Linear(16, 2))


def sounds() -> nn.Module:
    def block(entering: int, leaving: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(entering, leaving, 3, 2, 1), nn.BatchNorm2d(leaving), nn.ReLU())

    return nn.Sequential(block(1, 16), block(16, 32), block(32, 32), nn.Flatten(), nn.Linear(512, 10))


def fit(model: nn.Module, data: Classes, steps: int, stop: int, seed: int) -> nn.Module:
    """Adam on batches in which the classes are equally likely. `stop` ends the cosine schedule early."""
    optimiser = torch.optim.Adam(model.train().parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    weights, generator = 1 / data.labels.bincount()[data.labels], torch.Generator().manual_seed(seed)
    for rows in torch.multinomial(weights, stop * BATCH, True, generator=generator).view(stop, BATCH):
        nn.functional.cross_entropy(model(data.images[rows]), data.labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.eval()


@torch.no_grad()
def balanced_accuracy(model: nn.Module, data: Classes) -> float:
    right = (model.eval()(data.images).argmax(1) == data.labels).float()
    return float(np.mean([right[data.labels == label].mean() for label in data.labels.unique()]))


@cache
def load_text(catalog: Catalog, name: str) -> FewShot:
    texts, labels = catalog.rows(name, range(40_000))
    return split_rows(_prepared(texts, labels, _terms))


@cache
def load_speaker(catalog: Catalog, name: str) -> FewShot:
    table = pyarrow.parquet.read_table(catalog.folder / "fsdd.parquet", filters=[("speaker", "=", name)])
    waves = (
        soundfile.read(io.BytesIO(cell["bytes"]), dtype="float32") for cell in table["audio"].to_pylist()
    )
    clips = [_clip(wave, rate) for wave, rate in waves]
    return split_rows(_prepared(clips, torch.tensor(table["label"].to_pylist()), _spectrogram))


def random_letters(count: int) -> Classes:
    generator, letters = np.random.default_rng(0), [*"abcdefghijklmnopqrstuvwxyz", *" " * 5]
    return _prepared(
        ["".join(generator.choice(letters, 200)) for _ in range(count)], torch.zeros(count), _terms
    )


def white_noise(count: int) -> Classes:
    waves = np.random.default_rng(0).normal(0, 0.05, (count, 4000)).astype(np.float32)
    return _prepared([_clip(one, 8000) for one in waves], torch.zeros(count), _spectrogram)


def _prepared(raw: list, labels: Tensor, prepare: Callable[..., Tensor]) -> Classes:
    return Classes(torch.stack(list(map(prepare, raw))), labels, raw)


def _clip(wave: np.ndarray, rate: int) -> dict:
    return {"audio": {"array": wave, "sampling_rate": rate}}


def _terms(text: str) -> Tensor:
    single = re.findall(r"[\w']+|[!?]", text.lower())[: TERMS // 2]
    terms = [*single, *map(" ".join, pairwise(single))]
    ids = [1 + zlib.crc32(term.encode()) % (BUCKETS - 1) for term in terms]
    return torch.tensor(ids + [0] * (TERMS - len(ids)))


def _spectrogram(clip: dict) -> Tensor:
    """[1, BANDS, FRAMES]: log power, stretched to one length and standardised."""
    wave = torch.from_numpy(clip["audio"]["array"])
    power = torch.stft(wave, 256, 80, window=torch.hann_window(256), return_complex=True).abs().square()
    levels = nn.functional.adaptive_avg_pool2d(power[None], (BANDS, FRAMES)).add(1e-7).log()
    return (levels - levels.mean()) / levels.std()
