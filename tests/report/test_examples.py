"""The target examples are shown on request, as the model saw them."""

import numpy as np
import pytest
import torch
import transformers
from core.small import rows
from PIL import Image
from report.pages import AWKWARD, classifier_run, worded
from torch import nn

import neural_coherence as nc

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


def photos(count=5, seed=0):
    pixels = np.random.default_rng(seed).integers(60, 200, (count, 8, 8, 3), dtype=np.uint8)
    return [Image.fromarray(one) for one in pixels]


def normalised(image):
    return ((torch.tensor(np.array(image)) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)


def recorded(model, source, target, **options):
    recorder = nc.Recorder(model, source=source, target=target, **options)
    for step in range(2):
        recorder.record(step, 0.5)
    return recorder.trajectories


def convolution():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


def test_none_are_shown_unless_asked_for():
    page = worded(recorded(convolution(), photos(seed=1), photos()))
    assert not page.thumbnails and "--show-examples" in page.text


@pytest.mark.parametrize("preparing", [{"mean": MEAN, "std": STD}, {"preprocess": normalised}])
@pytest.mark.parametrize("given", [photos(), torch.stack([normalised(one) for one in photos()])])
def test_normalisation_is_undone_exactly(given, preparing):
    source = photos(seed=1)
    page = worded(recorded(convolution(), source, given, **preparing), examples=given, **preparing)
    np.testing.assert_array_equal(page.thumbnails, photos())
    assert "another way" not in page.text


def test_duplicates_are_shown_once():
    page = worded(recorded(convolution(), photos(seed=1), photos() * 3), examples=photos() * 3)
    np.testing.assert_array_equal(page.thumbnails, photos())
    assert "but the pick rests on" not in page.text


def test_an_unknown_normalisation_is_said_to_be_so():
    tensors = torch.stack([normalised(one) for one in photos(30)])
    page = worded(recorded(convolution(), tensors, tensors), examples=tensors)
    assert "normalisation is unknown" in page.text and "24 of 30" in page.text
    assert (len(page.thumbnails), np.min(page.thumbnails), np.max(page.thumbnails)) == (24, 0, 255)


def test_examples_that_the_model_did_not_see_so_are_flagged():
    run = recorded(convolution(), photos(seed=1), photos(), image_size=4)
    text = worded(run, examples=photos(3)).text
    assert "prepared in another way" in text and "3 examples, but the pick rests on 5" in text
    assert worded(run, examples=photos(), image_size=4).thumbnails[0].shape == (4, 4, 3)


def test_text_is_decoded_from_the_tokens_that_were_kept():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "<", ">", "b"]
    tokenizer = transformers.BertTokenizer(
        {word: index for index, word in enumerate(words)}, model_max_length=6
    )
    texts = ["Good zebra", "<b> bad bad bad bad"]
    model = nn.Sequential(nn.Embedding(len(tokenizer), 4), nn.Linear(4, 2))
    run = recorded(model, texts, texts, preprocess=tokenizer, forward=lambda m, batch: m(batch["input_ids"]))
    text = worded(run, examples=texts, preprocess=tokenizer).text
    assert "[CLS] good [UNK] [SEP] (4 tokens)" in text and "[CLS] < b > bad [SEP] (6 tokens)" in text
    assert "#1 2 4 1 3 #2" in worded(run, examples=[{"input_ids": torch.tensor([2, 4, 1, 3])}] * 2).text


def test_each_of_several_targets_has_its_own():
    targets = {"fog": rows(3, seed=1), AWKWARD[0]: rows(4, seed=2)}
    run = classifier_run(targets=targets)
    text = worded(run, examples=targets).text
    assert all(f"#1 {one[0, 0]:.3g} {one[0, 1]:.3g}" in text for one in targets.values())
    with pytest.raises(nc.CoherenceError, match="dict with those of each target"):
        worded(run, examples=targets["fog"])
