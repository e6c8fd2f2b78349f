"""Each task's own source score, against scikit-learn's, from labels in the forms that people have."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import timm
import torch
import transformers
from core.small import record, rows
from sklearn import metrics
from tasks.models import TAGS, TEXTS, bert, mlp, segmenter, tokenizer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from neural_coherence._results.notes import Kind
from neural_coherence._tasks.grid import on_grid, thinned

X = rows(40)
CONTAINERS = {
    "pair": lambda x, y: (x, y),
    "arrays": lambda x, y: (x.numpy(), y.numpy()),
    "lists": lambda x, y: (list(x), y.tolist()),
    "dataset": TensorDataset,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), batch_size=7, shuffle=True),
}


def score(model, source, **options):
    run = record(model.eval(), source, source, **options)
    assert run.target_domain.labels_are_outputs
    return run.header.metric.removesuffix(" on the source examples"), pytest.approx(run.source_score[0], 1e-5)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@torch.no_grad()
def test_rows_and_masks(container):
    model, labels = mlp(1), (X[:, 0] > 0).float()
    assert score(model, container(X, labels)) == ("accuracy", metrics.accuracy_score(labels, model(X) > 0))
    assert score(model, container(X, X[:, 1])) == ("R squared", metrics.r2_score(X[:, 1], model(X)))
    model, labels = mlp(3), (X[:, :3] > 0).float()
    assert score(model, container(X, labels)) == (
        "F1",
        metrics.f1_score(labels, model(X) > 0, average="micro"),
    )
    expected = metrics.r2_score(X[:, 1:], model(X), multioutput="variance_weighted")
    assert score(model, container(X, X[:, 1:])) == ("R squared", expected)
    model, images = segmenter(4), rows(5, 3, 16, 16)
    masks = images.argmax(1).masked_fill(images[:, 0] > 1, 255)
    expected = metrics.jaccard_score(
        masks[masks < 255], model(images).argmax(1)[masks < 255], average="macro"
    )
    assert score(model, container(images, masks)) == ("mIoU", expected)


@pytest.mark.parametrize(("width", "task"), [(1, "binary"), (3, "multi-label")])
def test_probabilities_are_read_as_their_logits(width, task):
    model = mlp(width)
    model[3].weight.data /= 100  # so that the logits, too, lie between 0 and 1
    model[3].bias.data[:] = 0.3
    plain = record(model, X, X, task=task).target_domain.logits
    squashed = record(nn.Sequential(*model, nn.Sigmoid()), X, X, task=task).target_domain.logits
    np.testing.assert_allclose(squashed, plain, atol=1e-5)
    assert 0.1 < plain[..., -1].min() < plain.max() < 0.4


def test_a_large_map_is_kept_at_a_few_positions_that_match_its_masks():
    images = rows(3, 3, 150, 97)
    masks = (model := segmenter(4))(images).argmax(1)
    run = record(model, (images, masks), images)
    assert run.target_domain.logits.shape == (1, 3, 256, 4) and run.source_score[0] == 1
    mask, shape = masks[0].numpy(), (4, 38, 25)  # as a model that predicts at a quarter of the resolution
    assert (
        thinned(mask).size < mask.size / 2 and (on_grid(thinned(mask), shape) == on_grid(mask, shape)).all()
    )


def test_masks_are_not_scored_against_images_that_were_cropped():
    images = rows(4, 3, 12, 12)
    source = images, images.argmax(1)
    run = record(segmenter(4), source, source, preprocess=lambda image: image[:, 2:-2, 2:-2])
    assert run.source_score is None and Kind.LABELS in [note.kind for note in run.header.notes]


@torch.no_grad()
def test_tags_from_tensors_and_files(tmp_path):
    model, words = bert("ForTokenClassification", id2label=TAGS), [f"{text} as".split() for text in TEXTS]
    tags = [[max(0, (row + at) % 4 - 1) for at in range(len(one))] for row, one in enumerate(words)]
    labels = [[-100, *one, -100, -100] for one in tags]  # "as" has a second token
    encoded = tokenizer()(words, is_split_into_words=True)
    items = [{"input_ids": ids, "labels": own} for ids, own in zip(encoded["input_ids"], labels, strict=True)]
    predicted = [model(torch.tensor([one["input_ids"]])).logits[0, 1:-2].argmax(1) for one in items]
    expected = "F1", metrics.f1_score(np.hstack(tags), np.hstack(predicted), labels=[1, 2], average="micro")
    assert 0 < expected[1] < 1 and score(model, items) == expected
    left = {
        k: [[-100 * (k == "labels")] * (20 - len(one)) + one for one in v]
        for k, v in {**encoded, "labels": labels}.items()
    }
    assert score(model, {key: torch.tensor(column) for key, column in left.items()}) == expected

    records = [
        {"tokens": one, "ner_tags": [TAGS[tag] for tag in own]} for one, own in zip(words, tags, strict=True)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    # A file may number its tags in another order than the model.
    features = {"ner_tags": {"feature": {"names": [TAGS[2], TAGS[1], TAGS[0]]}}}
    table = pyarrow.table({"tokens": words, "ner_tags": [[2 - tag for tag in own] for own in tags]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    for source in (records, tmp_path / "a.jsonl", tmp_path / "a.parquet"):
        assert score(model, source, preprocess=tokenizer()) == expected


@torch.no_grad()
def test_values_and_lists_of_labels_from_files(tmp_path):
    model, own = bert("ForSequenceClassification", id2label=TAGS), tokenizer()
    outputs = model(**own(TEXTS, padding=True, return_tensors="pt")).logits
    chosen = [[0], [1, 2], [], [0, 2], [1]]
    hot = [[int(index in one) for index in range(3)] for one in chosen]
    for form in (hot, chosen, [[TAGS[index] for index in one] for one in chosen]):
        lines = [f'{text},"{one}"' for text, one in zip(TEXTS, form, strict=True)]
        (tmp_path / "a.csv").write_text("\n".join(["text,labels", *lines]))
        assert score(model, tmp_path / "a.csv", preprocess=own) == (
            "F1",
            metrics.f1_score(hot, outputs > 0, average="micro"),
        )
    model, values = bert("ForSequenceClassification", num_labels=1), [0.5, -1, 2, 3.25, 0]
    (tmp_path / "a.csv").write_text("text,label\n" + "\n".join(map("{},{}".format, TEXTS, values)))
    expected = metrics.r2_score(values, model(**own(TEXTS, padding=True, return_tensors="pt")).logits)
    assert score(model, tmp_path / "a.csv", preprocess=own) == ("R squared", expected)
    lines = (f"{text};{value}".replace(".", ",") for text, value in zip(TEXTS, values, strict=True))
    (tmp_path / "a.csv").write_text("text;label\n" + "\n".join(lines))
    assert score(model, tmp_path / "a.csv", preprocess=own) == ("R squared", expected)


@torch.no_grad()
def test_an_embeddings_features_are_its_own_output():
    def features(model, examples, **options):
        return record(model.eval(), examples, examples, **options).target_domain.features[0]

    model, own = bert("Model"), tokenizer()
    means = [model(**own(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    np.testing.assert_allclose(features(model, TEXTS, preprocess=own), torch.stack(means), atol=1e-5)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    model, images = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)), rows(4, 3, 28, 28)
    np.testing.assert_allclose(features(model, images), model(images).pooler_output, atol=1e-5)
    model = timm.create_model("test_resnet", num_classes=0)
    np.testing.assert_allclose(features(model, images), model(images), atol=1e-5)
    maps = features(model, images, task="embedding", forward=lambda net, batch: net.forward_features(batch))
    np.testing.assert_allclose(maps, model(images), atol=1e-5)
