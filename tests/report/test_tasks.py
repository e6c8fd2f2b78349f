"""The page says of each kind of model only what holds for it."""

import pytest
import torch
from core.small import rows
from report.pages import drawn, worded
from tasks.models import TAGS, TEXTS, bert, gpt, mlp, segmenter, tokenizer

import neural_coherence as nc

pytestmark = pytest.mark.filterwarnings("error")

WORDS = {"source": TEXTS, "target": ["x w v u", "c b a", "t r p n l"], "preprocess": tokenizer()}
NUMBERS = {"source": rows(12), "target": rows(5, seed=1) + 1}
IMAGES = {"source": rows(6, 3, 8, 8), "target": rows(4, 3, 8, 8, seed=1) + 1}


def recorded(build, **options):
    recorder = nc.Recorder(model := build(), **options)
    for step in range(4):
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        recorder.record(step, 0.8 + 0.001 * step)
    return recorder.choice


@pytest.mark.parametrize(
    ("task", "build", "examples"),
    [
        ("regression", lambda: mlp(1), NUMBERS),
        ("multi-label", lambda: mlp(3), NUMBERS),
        ("embedding", lambda: mlp(3), NUMBERS),
        ("segmentation", lambda: segmenter(3), IMAGES),
        ("tagging", lambda: bert("ForTokenClassification", id2label=TAGS), WORDS),
        ("causal-lm", gpt, WORDS),
    ],
)
def test_each_task_is_named_and_explained(task, build, examples):
    choice = recorded(build, task=task, **examples)
    text = worded(choice).text
    assert f"Task {task} (as given)" in text and choice.verdict.explanation in text
    assert "with the class" not in text and "ncoh ship gains more" not in text
    assert ("collapse together" in text) == ("spread" in choice.verdict.parts)
    assert ("agreement" in nc.figures(choice)) == ("agreement" in choice.verdict.parts)


def test_a_guess_has_its_class_name():
    choice = recorded(lambda: bert("ForSequenceClassification", id2label={0: "cat", 1: "$dog$"}), **WORDS)
    names = [("cat", "$dog$")[guess] for guess in choice.verdict.parts["consensus"]]
    assert {f"#{row}, {name}" for row, name in enumerate(names, 1)} <= set(drawn(choice).labels("agreement"))
