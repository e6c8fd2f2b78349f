"""Weight files as tables of contents: which tensor lies where, without reading or running anything."""

from neural_coherence._checkpoints.files.containers import RemediableError
from neural_coherence._checkpoints.files.nesting import trained_tensors
from neural_coherence._checkpoints.files.pickles import TensorRef
from neural_coherence._checkpoints.files.sharded import BESIDE_SHARDS, METADATA, open_sharded
from neural_coherence._checkpoints.files.weight_file import (
    Allocate,
    WeightFile,
    fresh_bytes,
    open_weight_file,
)

__all__ = [
    "BESIDE_SHARDS",
    "METADATA",
    "Allocate",
    "RemediableError",
    "TensorRef",
    "WeightFile",
    "fresh_bytes",
    "open_sharded",
    "open_weight_file",
    "trained_tensors",
]
