"""What travels to a worker, and how the cluster is divided. No cluster is needed for these."""

import importlib
import sys
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from core.small import counting, network, rows, save_run, sentences
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import neural_coherence as nc
from neural_coherence._cluster.shipping import pack, unpack
from neural_coherence._cluster.worker import reservation
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._examples.gathered import gathered
from neural_coherence._models import acceleration
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._probe.measurement import Measurement
from neural_coherence._settings import ProbeSettings
from neural_coherence._sweep import remote

GIB = 1 << 30


def shipped(thing):
    return unpack(pack(thing), "cpu")


def from_timm():
    import timm

    return timm.create_model("test_convnext"), rows(4, 3, 32, 32)


def with_lora():
    import peft
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    base = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=30, **sizes))
    base(torch.ones(1, 2).long(), output_hidden_states=True)  # leaves hooks that use the library's globals
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    return peft.get_peft_model(base, config), sentences(3, 5, 4)


def with_weight_norm():
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 8)), nn.Tanh()), rows(4)


@pytest.mark.parametrize("build", [from_timm, with_lora, with_weight_norm])
def test_a_shipped_measurement_reads_the_same(build):
    model, examples = build()
    measurement = Measurement(BuiltModel(model), examples, {"target": examples}, ProbeSettings())
    twin = shipped(measurement.portable(with_accuracy=False))
    assert twin.model is not model
    np.testing.assert_equal(twin.read(with_accuracy=False), measurement.read(with_accuracy=False))


def test_the_users_package_travels_and_an_installed_one_does_not(monkeypatch):
    files = {
        "mine/__init__.py": "from mine import parts\nSCALE = 3",
        "mine/parts.py": "import mine\ndef scaled(x): return x * mine.SCALE",
        "site-packages/theirs.py": "def halved(x): return x / 2",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    with monkeypatch.context() as imports:
        imports.syspath_prepend(Path.cwd())
        imports.syspath_prepend(Path("site-packages").absolute())
        mine = pack(importlib.import_module("mine.parts").scaled)
        theirs = pack(importlib.import_module("theirs").halved)
    for name in ("mine", "mine.parts", "theirs"):
        del sys.modules[name]
    assert unpack(mine, "cpu")(2) == 6
    with pytest.raises(nc.CoherenceError, match=r"No module named 'theirs'. Install the same packages"):
        unpack(theirs, "cpu")


def test_a_librarys_hooks_still_reach_the_library():
    model, _ = with_lora()
    ids = torch.ones(1, 2).long()
    expected = model.eval()(ids, output_hidden_states=True).hidden_states
    torch.testing.assert_close(shipped(model)(ids, output_hidden_states=True).hidden_states, expected)


def test_what_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(nc.CoherenceError, match=r"cannot be sent.*lock"):
        pack(lambda: lock)


def test_only_the_measured_rows_of_a_dataset_travel():
    dataset = TensorDataset(rows(100_000), torch.arange(100_000))
    assert len(pack(gathered(dataset, 8, (), None))) < dataset.tensors[0].nbytes / 50


def test_gathered_examples_read_the_same_without_their_files():
    paths = [Path(f"{shade}.png") for shade in range(0, 200, 20)]
    for path in paths:
        Image.new("RGB", (4, 4), int(path.stem)).save(path)
    paths[3].write_bytes(b"damaged")
    pairs = [(path, f"class {index}") for index, path in enumerate(paths)]

    def read(given, limit):
        prepare = Preprocessing(nn.Identity(), image_size=4)
        found = read_examples(given, prepare, role="source", limit=limit, skip_unreadable=True)
        return found.classes, found.digest, found.total, found.notes

    cases = [(Path.cwd(), 10), (pairs, 4)]
    expected = [read(*case) for case in cases]
    copies = [shipped(gathered(*case, one[0], None)) for case, one in zip(cases, expected, strict=True)]
    for path in paths:
        path.unlink()
    assert [read(copy, limit) for copy, (_, limit) in zip(copies, cases, strict=True)] == expected


@pytest.mark.parametrize(("first_is_fast", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_one_worker_settles_the_precision_for_unlike_hardware(first_is_fast, expected, monkeypatch):
    class UnlikeWorkers:
        """A new worker for each job. All hardware but the first one's is like the driver's."""

        def __init__(self, prepare, *_):
            self._prepare, self._are_fast = prepare, iter([first_is_fast, not first_is_fast])

        def map(self, job, items):
            with patch.object(acceleration, "has_fast_bfloat16", return_value=next(self._are_fast)):
                results = [shipped(job)(shipped(self._prepare)("cpu"), item) for item in items]
            yield from results

        def close(self):
            pass

    def sweep(**options):
        return nc.measure(network(), "run", source=rows(8), target=rows(5), store="run.ncoh", **options)

    monkeypatch.setattr(acceleration, "LARGE_MODEL", 0)
    monkeypatch.setattr(acceleration, "has_fast_bfloat16", lambda device: not first_is_fast)
    monkeypatch.setattr(remote, "Pool", UnlikeWorkers)
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    save_run(Path("run"), range(3))

    found = sweep(ray=True)

    assert found.header.precision == expected
    local = nc.measure(network(), "run", source=rows(8), target=rows(5), precision=expected)
    np.testing.assert_equal(found.target, local.target)
    with counting() as measured:
        sweep(precision=expected)
    assert len(measured) == 1  # the witness, so the keys are those of that precision


def node(cpus, gpus=0, memory=256 * GIB):
    return {"CPU": cpus, "GPU": gpus, "memory": memory}


@pytest.mark.parametrize(
    ("nodes", "device", "items", "cpus", "gpus"),
    [
        ([node(2), node(64, 8), node(6, 2)], None, 300, 3, 1),
        ([node(16, 4)], "cpu", 300, 1, 0),
        ([node(16), node(16)], None, 3, 8, 0),
        ([node(16), node(16)], None, 1, 16, 0),
        ([node(16, memory=20 * GIB)], None, 300, 4, 0),
        ([node(16, memory=GIB)], None, 300, 16, 0),
        ([node(0)], None, 300, 1, 0),
        ([node(4)], torch.device("cuda"), 300, 1, 1),
    ],
)
def test_the_division_of_a_cluster(nodes, device, items, cpus, gpus):
    assert reservation(nodes, device, items, size=GIB) == {"CPU": cpus, "GPU": gpus}
