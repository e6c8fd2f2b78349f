"""Weight files as tables of contents: which tensor lies where, without reading or running anything."""

from .nesting import trained_tensors
from .pickles import Stored
from .weight_file import Allocate, WeightFile, fresh_bytes, open_weight_file

__all__ = ["Allocate", "Stored", "WeightFile", "fresh_bytes", "open_weight_file", "trained_tensors"]
