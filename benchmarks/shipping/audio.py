"""Spoken digits as log-mel spectrograms."""

import io
import wave
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from torch import Tensor

RATE, SAMPLES, WINDOW, BANDS = 8000, 6016, 256, 32


def read(folder: Path, dataset: str, rows: slice) -> tuple[Tensor, Tensor]:
    """Waveforms and labels. `dataset` names a file and its speakers, as in `fsdd:theo+lucas`."""
    name, speakers = dataset.split(":")
    wanted = [("speaker", "in", speakers.split("+"))]
    table = pyarrow.parquet.read_table(folder / f"{name}.parquet", filters=wanted)[rows]
    waves = [_decode(cell["bytes"]) for cell in table["audio"].to_pylist()]
    return torch.stack(waves), torch.tensor(table["label"].to_pylist())


def log_mel(waves: Tensor) -> Tensor:
    """[n, bands, frames], of about unit scale."""
    power = torch.stft(waves, WINDOW, WINDOW // 2, window=torch.hann_window(WINDOW), return_complex=True)
    mels = (1 + torch.linspace(0, RATE / 2, WINDOW // 2 + 1) / 700).log()
    positions = mels / mels[-1] * (BANDS + 1)
    triangles = (1 - (positions - torch.arange(1, BANDS + 1)[:, None]).abs()).clamp(min=0)
    return ((triangles @ power.abs().square() + 1e-4).log() + 5) / 4


def _decode(content: bytes) -> Tensor:
    with wave.open(io.BytesIO(content)) as file:
        samples = np.frombuffer(file.readframes(SAMPLES), np.int16) / 2**15
    return torch.from_numpy(np.pad(samples, (0, SAMPLES - len(samples)))).float()
