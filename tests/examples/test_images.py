"""Image files and folders, and where their preprocessing comes from."""

import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import timm
import torch
import transformers
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, files, pixels, read_examples

ALL = slice(None)
COLOUR = nn.Conv2d(3, 1, 1)


def noise(width=12, height=8, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def examples_of(given, model=COLOUR, places=(), limit=None, skip_unreadable=False, **options):
    preprocessing = Preprocessing(model, places, **options)
    return read_examples(given, preprocessing, role="target", limit=limit, skip_unreadable=skip_unreadable)


def first(*args, **options):
    return examples_of(*args, **options).batch([0])[0]


@pytest.fixture
def tree(tmp_path):
    for seed, name in enumerate(["10/b.PNG", "10/a.png", "10/deep/c.png", "2/x [1].JPG", "Zebra/a.bmp"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        noise(seed=seed).save(tmp_path / name)
    return tmp_path


def test_a_tree_reads_as_imagefolder_does_without_the_litter(tree):
    reference = datasets.ImageFolder(tree, transforms.ToTensor())
    for litter in (".DS_Store", "2/._x.JPG", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "2/notes.txt"):
        (tree / litter).parent.mkdir(exist_ok=True)
        (tree / litter).write_text("not an image")
    (tree / "2" / "loop").symlink_to(tree)
    for limit in (None, 2):
        examples, expected = examples_of(tree, limit=limit), examples_of(reference, limit=limit)
        assert torch.equal(examples.batch(ALL), expected.batch(ALL))
        assert examples.classes == tuple(reference.classes)
        assert tuple(map(examples.classes.index, examples.labels)) == expected.labels
    assert "1 .txt" in examples.notes[0]


def test_files_globs_and_lists_agree(tree):
    files = [tree / "10/a.png", tree / "10/b.PNG", tree / "10/deep/c.png"]
    forms = [tree / "10", f"{tree}/10/**", files, list(map(str, files)), [f"{tree}/10/*.*", tree / "10/deep"]]
    forms += [(tree / "10").rglob("*.*"), [Image.open(file) for file in files]]
    assert len({examples_of(form).digest for form in forms}) == 1
    assert examples_of(forms[0]).labels is None
    assert len(examples_of(str(tree / "2/x [1].JPG"))) == 1
    assert examples_of([(str(file), 3) for file in files]).labels == (3, 3, 3)


def test_parquet_shards_in_the_hugging_face_layout(tmp_path):
    images = [noise(seed=seed) for seed in range(6)]
    cells = []
    for image in images:
        image.save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": "x.png"})
    table = pa.table({"image": cells, "caption": ["a"] * 6, "label": list("aabbcd")})
    pq.write_table(table[:5], tmp_path / "0.parquet", row_group_size=2)
    pq.write_table(table[5:], tmp_path / "1.parquet")
    for limit in (None, 2):
        examples = examples_of(tmp_path, limit=limit)
        assert examples.digest == examples_of(list(zip(images, "aabbcd", strict=True)), limit=limit).digest
        assert examples.classes == tuple("abcd")


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise().rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    assert torch.equal(first(tmp_path), first(noise()))


def palette_with_clear_black():
    image = Image.new("P", (4, 4))
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("cmyk.jpg", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (1, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (1, 1, 1)),
        ("half.png", Image.new("LA", (4, 4), (0, 128)), (0.5,) * 3),
        ("palette.png", palette_with_clear_black(), (1, 1, 1)),
        ("bits.png", Image.new("1", (4, 4), 1), (1, 1, 1)),
        ("deep.png", Image.new("I;16", (4, 4), 16384), (0.25,) * 3),
        ("unit.tif", Image.new("F", (4, 4), 0.25), (0.25,) * 3),
        ("byte.TIFF", Image.new("F", (4, 4), 51), (0.2,) * 3),
        ("signed.tif", Image.fromarray(np.array([[0, -1000, 3000]], np.float32)), (0.25,) * 3),
    ],
)
def test_unusual_pixels_look_as_in_a_viewer(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert first(tmp_path)[:, 0, 0].tolist() == pytest.approx(colour, abs=0.01)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:99], lambda data: b"<html>"])
def test_an_unreadable_file_is_an_error_or_a_note(tree, damage):
    file = tree / "10/a.png"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(CoherenceError, match=r"target examples.*a\.png is unreadable"):
        examples_of(tree)
    examples = examples_of(tree, skip_unreadable=True)
    assert (len(examples), len(examples.labels)) == (4, 4)
    assert str(file) in examples.notes[-1]
    with pytest.raises(CoherenceError, match="None is readable"):
        examples_of(file, skip_unreadable=True)


def test_limits(tree, monkeypatch):
    with pytest.raises(CoherenceError, match="too thin"):
        examples_of(noise(5000, 1), image_size=224)
    monkeypatch.setattr(pixels, "MAX_PIXELS", 95)
    with pytest.raises(CoherenceError, match="limit of 95 pixels"):
        examples_of(tree)
    monkeypatch.setattr(files, "MAX_FILES", 4)
    for many in (tree, f"{tree}/**"):
        with pytest.raises(CoherenceError, match="limit of 4 files"):
            examples_of(many)


def test_a_plain_model_needs_no_vision_library_and_hears_what_was_assumed(tree, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("timm", "torchvision", "transformers"))]:
        monkeypatch.setitem(sys.modules, name, None)
    examples = examples_of(tree, nn.Sequential(nn.Conv2d(1, 3, 1), COLOUR), [str(tree)])
    assert examples.batch(ALL).shape == (5, 1, 8, 12)
    assert examples.notes[0].startswith("Images (assumed): L, their own size, 8x12, pixels scaled to 0..1")
    assert first(tree, image_size=4, mean=[0.5], std=[0.5]).shape == (3, 4, 4)


def test_the_target_is_held_to_the_size_and_mode_of_the_source():
    shared = Preprocessing(nn.Flatten())
    read_examples([noise().convert("L")], shared, role="source")
    assert read_examples([noise()], shared, role="target").batch(ALL).shape == (1, 1, 8, 12)
    with pytest.raises(CoherenceError, match=r"9x9 but earlier ones are 8x12.*--image-size"):
        read_examples([noise(9, 9)], shared, role="target", skip_unreadable=True)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(3, 70), st.integers(3, 70), st.integers(4, 30), st.integers(0, 9))
def test_pixels_equal_torchvisions(width, height, crop, margin):
    config = {"input_size": (3, crop, crop), "crop_pct": crop / (crop + margin), "interpolation": "bilinear"}
    inner = nn.Conv2d(3, 1, 1)
    inner.pretrained_cfg = config | {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    preset = transforms._presets.ImageClassification(crop_size=crop, resize_size=crop + margin)
    image = noise(width, height)
    torch.testing.assert_close(first(image, nn.Sequential(inner)), preset(image))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_options_over_the_runs_args_over_the_models_config(tmp_path, crop_mode):
    model, image = timm.create_model("test_resnet"), noise(50, 31)
    args = {"img_size": 24, "crop_pct": 0.8, "crop_mode": crop_mode, "mean": None, "std": [0.3]}
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(args))

    def timms(args):
        config = timm.data.resolve_data_config(args, model=model)
        del config["crop_mode"]  # which train.py does not give its validation loader
        return timm.data.create_transform(**config)(image)

    torch.testing.assert_close(first(image, model), timms({}))
    torch.testing.assert_close(first(image, model, [tmp_path]), timms(args))
    overridden = examples_of(image, model, [tmp_path], image_size=16, mean=[0.1, 0.2, 0.3])
    expected = timms(args | {"img_size": 16, "mean": [0.1, 0.2, 0.3]})
    torch.testing.assert_close(overridden.batch([0])[0], expected)
    assert "args.yaml; your size, mean" in overridden.notes[0]
    assert first(image, model, [tmp_path], preprocess=transforms.ToTensor()).shape == (3, 31, 50)


def test_a_grey_timm_model_built_for_its_own_size():
    model = timm.create_model("test_vit", img_size=32, in_chans=1)
    assert first(noise(), model).shape == (1, 32, 32)


@pytest.mark.parametrize(("side", "resize"), [(56, 64), (384, (384, 384))])
def test_convnext_arguments(tmp_path, side, resize):
    args = {"input_size": side, "crop_pct": None, "imagenet_default_mean_and_std": False}
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(args))
    steps = [transforms.Resize(resize, Image.BICUBIC), transforms.CenterCrop(side), transforms.ToTensor()]
    torch.testing.assert_close(first(noise(), places=[tmp_path]), transforms.Compose(steps)(noise()) * 2 - 1)


def test_damaged_arguments_are_named(tmp_path):
    (tmp_path / "args.yaml").write_text("img_size: [")
    with pytest.raises(CoherenceError, match=r"cannot be read from .*args\.yaml"):
        examples_of(noise(), places=[tmp_path])


@pytest.mark.parametrize("kind", ["ViTImageProcessor", "CLIPImageProcessor", "ConvNextImageProcessor"])
def test_a_transformers_processor_from_the_run_or_the_caller(tmp_path, kind):
    processor = getattr(transformers, kind)(image_mean=[0.1, 0.2, 0.3])
    processor.save_pretrained(tmp_path)
    expected = processor(noise(), return_tensors="pt")["pixel_values"][0]
    torch.testing.assert_close(first(noise(), places=[tmp_path]), expected)
    torch.testing.assert_close(first(noise(), preprocess=processor), expected)
    white = Image.new("RGB", (9, 7), "white")
    overridden = first(white, places=[tmp_path], image_size=16, mean=[0.5], std=[0.25])
    torch.testing.assert_close(overridden, torch.full((3, 16, 16), 2.0))
    with pytest.raises(CoherenceError, match="examples are text"):
        examples_of(["some words"], preprocess=processor)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 0}, "from 1 to"),
        ({"mean": [123.7, 116.3, 103.5]}, "Divide it by 255"),
        ({"std": [0]}, "positive"),
        ({"mean": [0.5, 0.5]}, "1 or 3 values"),
        ({"preprocess": "resize"}, "callable"),
        ({"preprocess": lambda image: image}, "not this Image"),
        ({"preprocess": lambda image: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(CoherenceError, match=message):
        examples_of(noise(), skip_unreadable=True, **options)
