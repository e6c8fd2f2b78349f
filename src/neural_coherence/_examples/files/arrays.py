"""Files of numbers: .npy, .npz, .safetensors and .pt. None is ever unpickled in full."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from neural_coherence._errors import CoherenceError
from neural_coherence._examples.items import LABEL_KEYS, ArrayRow, is_array
from neural_coherence._examples.listing import Listing, UnreadableError
from neural_coherence._examples.memory import list_objects

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")

# Names that people give to "the input" when saving; any other name is taken as an argument of the model.
_BARE_INPUTS = {"x", "arr_0", "data", "examples", "features", "images", "inputs"}
_LABELS = (*LABEL_KEYS, "y", "targets")


def read_array_example(path: str) -> ArrayRow:
    """A whole .npy file as one example."""
    return ArrayRow(np.array(_load(Path(path))))


def list_array_file(path: Path) -> Listing:
    """A file whose first axis runs over examples."""
    content = _load(path)
    if is_array(content) and content.ndim < 2:
        raise CoherenceError(
            f"{path} has shape {list(content.shape)}, but needs one row for each example. "
            "Save a single example as array[None]."
        )
    found: object
    if isinstance(content, np.ndarray):
        found = Listing(len(content), lambda row: ArrayRow(np.array(content[row])))
    else:
        found = list_objects(_by_role(content) if isinstance(content, Mapping) else content)
    if not isinstance(found, Listing):
        raise CoherenceError(f"{path} holds a {type(content).__name__}, not tensors.")
    return replace(found, name=lambda row: f"row {row} of {path}")


def _load(path: Path) -> Any:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        if suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from error
    except Exception as error:  # four libraries, each with its own errors, some of which advise unpickling
        raise UnreadableError("it is damaged, or holds Python objects and not just numbers") from error


def _by_role(arrays: Mapping[str, Any]) -> object:
    labels = [arrays[key] for key in arrays if str(key).lower() in _LABELS]
    inputs: Any = {key: arrays[key] for key in arrays if str(key).lower() not in _LABELS}
    if len(inputs) == 1 and str(next(iter(inputs))).lower() in _BARE_INPUTS:
        (inputs,) = inputs.values()
    return (inputs, labels[0]) if labels else inputs
