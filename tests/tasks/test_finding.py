"""Which task a model is taken to have."""

import json

import pytest
import torch
import transformers
from core.small import record, rows, save_run, sentences
from tasks.models import TEXTS, bert, gpt, mlp, segmenter, tokenizer
from torch import nn

import neural_coherence as nc

X, IMAGES, TOKENS = rows(12), rows(6, 3, 8, 8), sentences(5, 7, 4)
CLASSES, MULTI_HOT = torch.arange(12) % 3, (rows(12, 3, seed=1) > 0).float()


def task_of(model, source, **options):
    return record(model, source, source, **options).header.task


@pytest.mark.parametrize(
    ("width", "labels", "metric", "task"),
    [
        (3, None, None, "classification"),
        (3, CLASSES, "val_acc", "classification"),
        (3, torch.eye(3)[CLASSES], None, "classification"),
        (3, 0.9 * torch.eye(3)[CLASSES] + 0.1 / 3, None, "classification"),
        (3, None, "val_miou", "classification"),
        (3, MULTI_HOT, None, "multi-label"),
        (3, MULTI_HOT, "eval_f1", "multi-label"),
        (3, None, "val/MultilabelAccuracy", "multi-label"),
        (3, rows(12, 3), None, "regression"),
        (3, None, "val_rmse", "regression"),
        (1, CLASSES % 2, None, "binary"),
        (1, (CLASSES % 2).float()[:, None], "val_loss", "binary"),
        (1, ["no", "yes"] * 6, None, "binary"),
        (1, None, "val_auroc", "binary"),
        (1, CLASSES, None, "regression"),
        (1, X[:, 0], None, "regression"),
        (1, None, "eval_pearson", "regression"),
        (3, CLASSES, "eval_spearmanr", "classification"),
        (1, None, "eval_r2", "regression"),
        (1, None, "val_loss", "unknown"),
    ],
)
def test_the_labels_and_the_metric_tell(width, labels, metric, task):
    assert task_of(mlp(width), X if labels is None else (X, labels), metric=metric) == task


@pytest.mark.parametrize(
    ("width", "labels", "metric"), [(3, CLASSES, "val_mse"), (3, rows(12, 3), "val_acc"), (1, X[:, 0], "auc")]
)
def test_clues_that_conflict_are_a_question(width, labels, metric):
    with pytest.raises(nc.CoherenceError, match=rf"labels.*{metric}.*--task"):
        task_of(mlp(width), (X, labels), metric=metric)
    assert task_of(mlp(width), (X, labels), metric=metric, task="regression") == "regression"


@pytest.mark.parametrize(
    ("head", "settings", "task"),
    [
        ("ForSequenceClassification", {"num_labels": 3}, "classification"),
        ("ForSequenceClassification", {"problem_type": "multi_label_classification"}, "multi-label"),
        ("ForSequenceClassification", {"num_labels": 1, "problem_type": "regression"}, "regression"),
        ("ForTokenClassification", {}, "tagging"),
        ("ForMaskedLM", {}, "masked-lm"),
        ("LMHeadModel", {"is_decoder": True}, "causal-lm"),
        ("Model", {}, "embedding"),
        ("ForQuestionAnswering", {}, "unknown"),
    ],
)  # fmt: skip
def test_a_transformers_model_says_its_task(head, settings, task):
    assert task_of(bert(head, **settings), TEXTS, preprocess=tokenizer()) == task


def test_the_runs_config_counts_for_a_model_in_memory(tmp_path):
    folder = save_run(tmp_path / "run", [0, 1], lambda _: mlp(2))
    (folder / "config.json").write_text(json.dumps({"problem_type": "regression"}))
    assert nc.measure(mlp(2), folder, source=X, target=X).header.task == "regression"
    with pytest.raises(nc.CoherenceError, match=r"problem_type.*--task"):
        nc.measure(mlp(2), folder, source=(X, CLASSES % 2), target=X)


class Unit(nn.Module):
    def forward(self, x):
        return nn.functional.normalize(x)


class Recurrent(nn.Module):
    def __init__(self, width, both_ways=False):
        super().__init__()
        self.embed, self.head = nn.Embedding(30, 4), nn.Linear(4 + 4 * both_ways, width)
        self.mix = nn.GRU(4, 4, batch_first=True, bidirectional=both_ways)

    def forward(self, input_ids):
        return self.head(self.mix(self.embed(input_ids))[0])


def test_the_output_of_a_hand_written_model_tells():
    assert task_of(mlp(5, Unit()), X) == task_of(mlp(5)[:3], X) == "embedding"
    assert (
        task_of(segmenter(4), (IMAGES, ["town", "field"] * 3))
        == task_of(segmenter(4), IMAGES)
        == "segmentation"
    )
    assert (
        task_of(segmenter(3), IMAGES) == task_of(segmenter(1), IMAGES) == "unknown"
    )  # it may restore images
    assert task_of(segmenter(1), (IMAGES, (IMAGES[:, :1] > 0).float())) == "segmentation"
    assert task_of(nn.Conv2d(1, 1, 1), (IMAGES[:, :1], (IMAGES[:, :1] > 0).float())) == "segmentation"
    assert task_of(segmenter(1), (IMAGES, IMAGES[:, 0])) == "regression"
    assert task_of(Recurrent(5), TOKENS) == "tagging"
    assert task_of(Recurrent(30), TOKENS) == "causal-lm"
    assert task_of(Recurrent(30, both_ways=True), TOKENS, preprocess=tokenizer()) == "masked-lm"


def test_a_task_that_the_model_cannot_have_is_refused():
    for model, source, task in [
        (mlp(3), X, "binary"),
        (mlp(3), X, "segmentation"),
        (mlp(3), X, "ranking"),
        (Recurrent(30, both_ways=True), TOKENS, "causal-lm"),
        (Recurrent(30, both_ways=True), TOKENS, "masked-lm"),  # there is no mask token
    ]:
        with pytest.raises(nc.CoherenceError):
            task_of(model, source, task=task)


def test_hidden_states_of_a_language_model_are_an_embedding():
    assert task_of(gpt(), TOKENS, forward=lambda model, batch: model.transformer(**batch)) == "embedding"


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    return transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=30, **sizes))


@pytest.mark.parametrize(
    ("build", "source", "forward", "task"),
    [
        (t5, TOKENS, None, "generation"),
        (lambda: mlp(4), X, lambda model, batch: [{"boxes": one} for one in model(batch)], "detection"),
    ],
)
def test_an_unsupported_task_is_named_and_left_to_source_validation(build, source, forward, task):
    recorder = nc.Recorder(build(), source=source, target=source, forward=forward)
    for step, score in enumerate([0.1, 0.3, 0.2]):
        recorder.record(step, score)
    assert recorder.choice.step == 1 and recorder.choice.to_dict()["task"] == task
    assert f"{task} is not supported" in str(recorder.choice)
