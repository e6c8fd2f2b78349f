"""Class names get the numbers that the trainer gave them."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from PIL import Image
from timm.data import ImageDataset
from torch import nn
from torchvision.datasets import ImageFolder

from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._examples.labels import as_indices, label_notes, output_indices
from neural_coherence._results.notes import Kind

PLAIN = nn.Identity()


def read(given, **options):
    return read_examples(given, Preprocessing(PLAIN, **options), role="target")


def named(*names):
    return read([(torch.zeros(2), name) for name in names])


def tree(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(root / name / "a.png")
    return root


def wrapping(**config):
    inner = nn.Identity()
    inner.config = SimpleNamespace(**config)
    return nn.Sequential(inner)


@pytest.mark.parametrize("class_map", [False, True])
def test_timms_order_and_class_map(tmp_path, class_map):
    names = ["c10", "c2", "Zebra", "ant"]
    folder, file = tree(tmp_path / "val", names), tmp_path / "map.txt"
    file.write_text("\n".join(names) + "\n")
    args = {"img_size": None, "class_map": "elsewhere/map.txt" if class_map else ""}
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(args))
    timms = ImageDataset(str(folder), class_map=str(file) if class_map else None).reader.class_to_idx
    for source in (read(folder), read(ImageFolder(folder))):
        indices = output_indices(PLAIN, source, 4, [str(tmp_path)])
        assert as_indices(source, indices) == ([timms[name] for name in sorted(names)], True)


def test_a_class_map_that_cannot_be_read_is_not_guessed(tmp_path):
    (tmp_path / "args.yaml").write_text("class_map: map.pkl")
    source = named("a", "b")
    indices = output_indices(PLAIN, source, 2, [str(tmp_path)])
    assert not as_indices(source, indices)[1]
    assert "class map" in label_notes(source, indices, "source")[0]


@pytest.mark.parametrize(
    "config",
    [
        {"id2label": {"0": "POS", "1": "NEG"}},
        {"label2id": {"pos": "0", "neg": "1"}},
        {"id2label": {0: "pos", 1: "neg"}, "label2id": {"LABEL_0": 0, "LABEL_1": 1}},
    ],
)
def test_a_config_inside_the_model_or_in_the_run(tmp_path, config):
    source = named("neg", "pos")
    (tmp_path / "config.json").write_text(json.dumps(config))
    unnamed = wrapping(id2label={0: "LABEL_0", 1: "LABEL_1"})
    for model, places in ((wrapping(**config), []), (unnamed, [str(tmp_path)])):
        assert as_indices(source, output_indices(model, source, 2, places)) == ([1, 0], True)


def test_a_backbones_own_classes_are_not_the_heads():
    source, model = named("cat", "dog"), wrapping(id2label={0: "dog", 1: "cat", 2: "eel"})
    assert as_indices(source, output_indices(model, source, 2)) == ([0, 1], True)


def test_names_that_differ_in_case_only():
    source = named("A", "a", "b")
    assert as_indices(source, output_indices(PLAIN, source, 3)) == ([0, 1, 2], True)


def test_digits_are_indices_only_where_every_order_agrees():
    some = named("7", "3")
    assert as_indices(some, output_indices(PLAIN, some, 10)) == ([7, 3], True)
    assert not as_indices(some, output_indices(PLAIN, some, 12))[1]


def test_integer_labels_go_by_the_names_that_their_set_gives_them(tmp_path):
    indices = output_indices(PLAIN, named("ant", "cat", "dog"), 3)
    assert as_indices(read(ImageFolder(tree(tmp_path / "t", ["cat", "dog"]))), indices) == ([1, 2], True)
    info = {"info": {"features": {"label": {"names": ["dog", "ant"], "_type": "ClassLabel"}}}}
    table = pa.table({"text": ["x", "y"], "label": [0, 1]}, metadata={"huggingface": json.dumps(info)})
    pq.write_table(table, tmp_path / "a.parquet")
    assert as_indices(read(tmp_path / "a.parquet", preprocess=lambda _: [0.0]), indices) == ([2, 0], True)


def test_labels_that_are_no_classes_are_noted():
    assert read((torch.zeros(2, 3), torch.tensor([0.5, torch.nan]))).notes[0].kind == Kind.LABELS
