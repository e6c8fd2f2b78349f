"""Weight files as tables of contents: which tensor lies where, without reading or running anything."""

from .pickles import Stored
from .weight_file import WeightFile, open_weight_file

__all__ = ["Stored", "WeightFile", "open_weight_file"]
