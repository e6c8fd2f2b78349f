"""Sweeps as the real trainers leave them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from runs.test_lightning import INPUTS, Classifier, fit
from tasks.models import TEXTS, bert, gpt, tokenizer

import neural_coherence as nc
from neural_coherence._cli import main

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def select(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(line):
        capsys.readouterr()
        assert main(["select", *line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def train(model, folder, rows, collator=None, rate=0.03, steps=8, validation=None):
    every = {"max_steps": steps, "save_steps": steps // 2, "eval_steps": steps // 2, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments(
        folder, learning_rate=rate, use_cpu=True, report_to=[], **every
    )
    transformers.Trainer(model, arguments, collator, rows, validation or rows, tokenizer()).train()


def test_language_models_go_by_their_loss_on_the_target(select):
    own, target = tokenizer(), [" ".join(text.split()[::-1]) for text in TEXTS]
    collator = transformers.DataCollatorForLanguageModeling(own, mlm=False)
    for name, texts in {"narrow": TEXTS, "wide": TEXTS + target}.items():
        train(
            gpt(), f"sweep/data={name}", [*map(own, texts)], collator, steps=20, validation=[*map(own, TEXTS)]
        )
    for name, texts in {"source.txt": TEXTS, "target.txt": target}.items():
        Path(name).write_text("\n".join(texts))
    found, batch = (
        select("sweep --source source.txt --target target.txt"),
        collator([own(one) for one in target]),
    )
    with torch.no_grad():
        losses = {
            str(path): transformers.AutoModelForCausalLM.from_pretrained(path)(**batch).loss.item()
            for path in Path("sweep").absolute().glob("*/checkpoint-*")
        }
    assert (found["name"], found["source_val"]["name"]) == ("data=wide", "data=narrow")
    assert found["path"] == min(losses, key=losses.get)
    assert -found["score"] == pytest.approx(min(losses.values()), 1e-4)


def test_classifiers_that_number_their_classes_differently(select):
    draw, own, words = np.random.default_rng(0), tokenizer(), {"low": list("abcdef"), "high": list("ghijkl")}
    rows = [(" ".join(draw.choice(words[name], 5)), name) for name in ("low", "high") * 30]
    for folder, names in {"one": ["low", "high"], "other": ["high", "low"]}.items():
        model = bert("ForSequenceClassification", id2label=dict(enumerate(names)))
        for weight in (one for one in model.parameters() if one.ndim == 2):
            torch.nn.init.normal_(weight, std=0.1)
        train(
            model,
            folder,
            [{**own(text), "label": names.index(name)} for text, name in rows],
            rate=0.01,
            steps=30,
        )
    for file, some in {"source.csv": rows[:40], "target.csv": rows[40:]}.items():
        Path(file).write_text("\n".join(map(",".join, [("text", "label"), *some])))
    found = select("one other --source source.csv --target target.csv")
    assert [row["expected"] for row in found["ranking"]] == [1, 1]
    assert found["ranking"][1]["behind"] < 0.05  # misread, one of them would be wrong on every example


def test_lightnings_versions_with_one_checkpoint_each(tmp_path):
    losses = []
    for epochs in (1, 6, 2):
        module = fit(tmp_path, ModelCheckpoint(), max_epochs=epochs)
        losses.append(module.losses[max(module.losses)])
    logs, out = tmp_path / "lightning_logs", tmp_path / "out.ckpt"
    shipment = nc.ship(Classifier(), logs, out, source=INPUTS, target=INPUTS[:5] + 0.01, method="source-val")
    assert shipment.runs.ranking == tuple(f"version_{index}" for index in np.argsort(losses))
    written, picked = (
        torch.load(path, weights_only=False)["state_dict"] for path in (out, shipment.checkpoint)
    )
    torch.testing.assert_close(written, picked)
