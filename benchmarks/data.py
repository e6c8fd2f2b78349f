"""Labelled datasets in the Hugging Face Parquet layout, from a folder or from the hub."""

import io
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.dataset
import torch
from huggingface_hub import HfFileSystem
from PIL import Image, ImageOps

CONTENT_COLUMNS = ("image", "img", "text", "sentence")
LABEL_COLUMNS = ("label", "fine_label")


@dataclass(frozen=True)
class Catalog:
    """Where each dataset is: `folder/NAME.parquet`, or the entry for NAME in `folder/hub.json`.

    An entry is a glob of Parquet files on the hub, such as `datasets/ylecun/mnist/mnist/train-*`.
    The files in the folder are taken as shuffled; those from the hub are shuffled here.
    """

    folder: Path

    def rows(self, name: str, rows: range) -> tuple[list, torch.Tensor]:
        """Texts or encoded images, and their labels. `rows` may reach past the end."""
        dataset, order = _open(self.folder, name)
        table = dataset.take(order[rows.start : rows.stop])
        content, label = (
            next(column for column in known if column in table.column_names)
            for known in (CONTENT_COLUMNS, LABEL_COLUMNS)
        )
        return table[content].to_pylist(), torch.tensor(table[label].to_pylist())


@cache
def _open(folder: Path, name: str) -> tuple[pyarrow.dataset.Dataset, np.ndarray]:
    file, listing = folder / f"{name}.parquet", folder / "hub.json"
    if file.exists():
        dataset = pyarrow.dataset.dataset(file)
        return dataset, np.arange(dataset.count_rows())
    on_hub = json.loads(listing.read_text()) if listing.exists() else {}
    if name not in on_hub:
        raise SystemExit(f"No dataset '{name}': add {file}, or name its hub files in {listing}.")
    hub = HfFileSystem()
    dataset = pyarrow.dataset.dataset(hub.glob(on_hub[name]), filesystem=hub, format="parquet")
    return dataset, np.random.default_rng(0).permutation(dataset.count_rows())


def decode_images(cells: list[dict], size: int) -> torch.Tensor:
    """[n, 3, size, size] in 0..1."""
    images = (Image.open(io.BytesIO(cell["bytes"])).convert("RGB") for cell in cells)
    pixels = np.stack([ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
