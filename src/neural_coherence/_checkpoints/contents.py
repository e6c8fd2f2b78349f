"""What a folder holds, in the words of a refusal."""

from collections import Counter
from itertools import islice
from pathlib import Path

from neural_coherence._files import walk

_MAX_FOLDERS, _KINDS_SHOWN = 1000, 6
_FOREIGN = {
    "Keras": (".h5", ".hdf5", ".keras"),
    "TensorFlow": (".index", ".pb", ".tflite"),
    "JAX": (".msgpack", ".ocdbt", "_CHECKPOINT_METADATA"),
    "ONNX": (".onnx",),
    "GGUF": (".gguf",),
    "PaddlePaddle": (".pdparams",),
}
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".nemo")


def found_in(folder: Path) -> str:
    """Such as "5 .h5 (Keras; only PyTorch weights are read), 1 .json"."""
    files = (name for _, _, names in islice(walk(folder), _MAX_FOLDERS) for name in names)
    counts = Counter(map(_kind, files))
    kinds = sorted(counts, key=lambda kind: ("(" not in kind, -counts[kind], kind))
    listed = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds[:_KINDS_SHOWN])
    return listed + ", ..." * (len(kinds) > _KINDS_SHOWN) or "no files"


def _kind(name: str) -> str:
    kind = Path(name).suffix.lower() or name
    if "tfevents" in name:
        return "TensorBoard log"
    if library := next((library for library, kinds in _FOREIGN.items() if kind in kinds), None):
        return f"{kind} ({library}; only PyTorch weights are read)"
    if kind in _ARCHIVES and not name.endswith((".pth.tar", ".pt.tar")):
        return f"{kind} (unpack archives first)"
    return f"{kind} (a stored result; pass that file)" if kind == ".ncoh" else kind
