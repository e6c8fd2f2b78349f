"""Source and target are prepared alike, once each, and counted as they are used."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchvision import datasets
from torchvision.transforms import v2

from neural_coherence._datasets.examples import CandidateExamples
from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read, read_examples
from neural_coherence._examples.sets import ExampleSets, prepared_note
from neural_coherence._results.notes import Kind

ALL = slice(None)
RAW = np.random.default_rng(0).normal(20, 5, (12, 4)).astype("float32")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), dtype=np.uint8)
PHOTOS = [Image.fromarray(one) for one in PIXELS]
NORMALISE = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.25])])
NORMALISED = torch.stack([NORMALISE(one) for one in PHOTOS])


def standardize(row):
    return (torch.as_tensor(row) - 20) / 5


def inputs_of(source, target, **options):
    return ExampleSets(source, {"target": target}, Preprocessing(nn.Identity(), **options), None)


def batches(source, target, **options):
    inputs = inputs_of(source, target, **options)
    return inputs.source.batch(ALL), inputs.targets["target"].batch(ALL)


def test_preprocess_reaches_every_container(tmp_path):
    tensor = torch.tensor(RAW)
    np.save(tmp_path / "a.npy", RAW)
    np.savez(tmp_path / "a.npz", x=RAW)
    torch.save(tensor, tmp_path / "a.pt")
    dataset = TensorDataset(tensor, torch.arange(12))
    forms = [RAW, tensor, RAW.tolist(), pd.DataFrame(RAW), dataset, DataLoader(dataset, 5), iter(tensor)]
    for form in [*forms, *tmp_path.iterdir()]:
        both = batches(tmp_path / "a.npy", form, preprocess=standardize)
        torch.testing.assert_close(both, (standardize(RAW),) * 2, check_dtype=False)


def test_an_iterable_that_cannot_start_again_loses_no_example():
    class Once(IterableDataset):
        rows = iter(RAW)

        def __iter__(self):
            return self.rows

    torch.testing.assert_close(batches(RAW, Once(), preprocess=standardize), (standardize(RAW),) * 2)
    again = inputs_of(DataLoader(RAW, batch_size=None, sampler=[[0, 1], [2]]), RAW, preprocess=standardize)
    assert len(again.source) == len(again.read_source()) == 3


def test_a_prepared_set_is_not_preprocessed_again():
    loader = DataLoader(standardize(RAW), 4)
    source, target = batches(loader, RAW[:5] + 3, preprocess=standardize)
    torch.testing.assert_close((source, target), (standardize(RAW), standardize(RAW[:5] + 3)))
    for pair in [(DataLoader(NORMALISED, 2), PHOTOS), (PHOTOS, NORMALISED), (list(PIXELS), PHOTOS)]:
        torch.testing.assert_close(batches(*pair, preprocess=NORMALISE), (NORMALISED,) * 2)
    assert prepared_note("source") in inputs_of(loader, RAW, preprocess=standardize).source.notes


def test_a_dataset_that_runs_the_function_itself():
    fake = datasets.FakeData(4, (3, 8, 8), transform=NORMALISE)
    once = torch.stack([fake[row][0] for row in range(4)])
    torch.testing.assert_close(batches(DataLoader(fake, 2), fake, preprocess=NORMALISE), (once, once))


def test_token_ids_beside_text():
    ids = [torch.tensor([1, 2]), torch.tensor([3, 4, 5])]
    both = batches(ids, ["a bb", "ccc dddd eeeee"], preprocess=lambda text: list(map(len, text.split())))
    torch.testing.assert_close(*both)


def test_a_processor_takes_bytes_as_images_and_floats_as_its_output():
    processor = transformers.ViTImageProcessor(size={"height": 4, "width": 4})
    expected = processor(PHOTOS, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(batches(expected, PIXELS, preprocess=processor), (expected, expected))
    with pytest.raises(CoherenceError, match="preprocess"):
        inputs_of(RAW, RAW, preprocess=processor)


@pytest.mark.parametrize(
    ("source", "target", "options"),
    [
        (NORMALISED, NORMALISED, {"preprocess": lambda image: image.convert("L")}),
        (RAW - 20, RAW - 14, {"preprocess": lambda row: row - 4.2}),
        (NORMALISED, NORMALISED, {"image_size": 4}),
        (NORMALISED / 4 + 0.5, PHOTOS, {"mean": [0.5], "std": [0.25]}),
        (PHOTOS, PHOTOS, {"preprocess": NORMALISE, "mean": [0.5]}),
    ],
)
def test_an_option_that_cannot_be_followed_is_refused(source, target, options):
    with pytest.raises(CoherenceError, match="preprocess"):
        inputs_of(source, target, **options)


@pytest.mark.parametrize(
    ("tops", "white"),
    [((0.5, 1.01, 0.9), 1), ((200, 255, 0.9), 255), ((3000, 1, 100), 65535), ((2, 1, 3), 3)],
)
def test_float_images_share_one_scale(tops, white):
    images = [Image.fromarray(np.linspace(0, top, 16, dtype="float32").reshape(4, 4)) for top in tops]
    found = torch.cat(batches(images[:2], images[2:])).amax((1, 2, 3))
    assert found.tolist() == pytest.approx([min(top / white, 1) for top in tops], abs=0.003)


def test_duplicates_count_once():
    inputs = inputs_of(np.tile(RAW[:3], (4, 1)), (RAW[[0, 1, 0, 0, 2]], np.array([4, 5, 4, 4, 6])))
    target = inputs.targets["target"]
    assert (len(inputs.source), target.total, target.labels) == (3, 3, (4, 5, 6))
    assert target.digest == inputs_of(RAW, (RAW[:3], np.array([4, 5, 6]))).targets["target"].digest
    assert target.notes[-1].kind == Kind.DUPLICATES and " 2 " in target.notes[-1]


def test_a_long_iterable_is_sampled_to_its_end(monkeypatch):
    monkeypatch.setattr(read, "MAX_HELD", 200)

    def sample():
        rows = ((torch.tensor([float(row)]), f"c{row // 1000}") for row in range(4001))
        return read_examples(rows, Preprocessing(nn.Identity()), role="target", limit=100)

    examples = sample()
    assert (len(examples), examples.total, len(examples.classes)) == (100, 4001, 5)
    assert examples.labels == tuple(f"c{int(row) // 1000}" for row in examples.batch(ALL))
    assert min(examples.labels.count(f"c{index}") for index in range(4)) > 15
    assert examples.digest == sample().digest


def test_a_candidate_from_a_generator_is_sampled_to_its_end():
    sets = CandidateExamples(
        {"a": ([float(row)] for row in range(30_000)), "b": RAW[:, :1]}, {"target": RAW[:, :1]}, 8, None
    )
    assert np.mean(sets.candidates["a"]) == pytest.approx(15_000, rel=0.02)


@pytest.mark.parametrize(
    ("files", "count", "classes"),
    [
        ("images/a images/b masks/a masks/b", 2, ()),
        ("scans/a scans/b depth/a depth/b annotations/a_gt", 2, ()),
        ("a a_mask b b_mask", 2, ()),
        ("train/images/a train/labels/a val/images/b val/labels/b", 2, ()),
        ("cat/img/0 cat/mask/0 dog/img/0 dog/mask/0", 2, ("cat", "dog")),
        ("train/a val/b", 2, ()),
        ("train/cat/a train/dog/a val/cat/b", 3, ("cat", "dog")),
        ("face/0 face_mask/0 mask/0", 3, ("face", "face_mask", "mask")),
        ("masks/0 no_masks/0", 2, ("masks", "no_masks")),
        ("car/0 train/0", 2, ("car", "train")),
    ],
)
def test_masks_are_no_examples_and_splits_no_classes(tmp_path, files, count, classes):
    for name, photo in zip(files.split(), PHOTOS, strict=False):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(tmp_path / f"{name}.png")
    folder, matches = (
        read_examples(given, Preprocessing(nn.Identity()), role="target")
        for given in (tmp_path, f"{tmp_path}/**/*.png")
    )
    assert (len(folder), len(matches), folder.classes) == (count, count, classes)
