"""The loss on the target, against the one that transformers computes."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers
from core.small import record
from tasks.models import TEXTS, bert, gpt, tokenizer

import neural_coherence as nc
from neural_coherence._cli import main


def sums(model, target, **options):
    return record(model, TEXTS, target, preprocess=tokenizer(), **options).target_domain.logits[0]


@torch.no_grad()
def own_sums(model, texts=TEXTS, prompt=1):
    found = []
    for ids in map(torch.tensor, tokenizer()(texts)["input_ids"]):
        labels = ids.masked_fill(torch.arange(len(ids)) < prompt, -100)
        found.append(
            np.array([model(input_ids=ids[None], labels=labels[None]).loss, 1]) * (len(ids) - prompt)
        )
    return np.array(found)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_causal_loss_leaves_out_padding_and_prompts(side, batch_size):
    model, batch = gpt(), tokenizer(padding_side=side)(TEXTS, padding=True, return_tensors="pt")
    for target in (TEXTS, dict(batch)):
        np.testing.assert_allclose(sums(model, target, batch_size=batch_size), own_sums(model), 1e-5)
    labels = batch["input_ids"].masked_fill(
        (batch["attention_mask"].cumsum(1) <= 2) | (batch["input_ids"] == 0), -100
    )
    found = sums(model, {**batch, "labels": labels}, batch_size=batch_size)
    np.testing.assert_allclose(found, own_sums(model, prompt=2), 1e-5)


def test_bare_ids_leave_out_the_models_padding_token():
    model = gpt()
    model.config.pad_token_id = 0
    ids = tokenizer()(TEXTS, padding=True, return_tensors="pt")["input_ids"]
    np.testing.assert_allclose(record(model, ids, ids).target_domain.logits[0], own_sums(model), 1e-5)


def test_a_sample_of_a_large_target_keeps_two_numbers_a_text():
    model, texts = (
        gpt(),
        [f"{a} {b} " + "c " * count for a in "abcdefghijkl" for b in "mnopqrstuv" for count in range(5)],
    )
    target = record(model, TEXTS, texts, preprocess=tokenizer(), batch_size=4).target_domain
    assert target.logits.shape == (1, 512, 2)
    np.testing.assert_allclose(
        target.logits[0, -40:], own_sums(model, [texts[row] for row in target.kept[-40:]]), 1e-5
    )


@torch.no_grad()
def test_a_masked_model_hides_each_token_once_whatever_the_batch():
    model, own = bert("ForMaskedLM"), tokenizer()
    found = sums(model, TEXTS, batch_size=4)
    assert found[:, 1].tolist() == [len(text.split()) for text in TEXTS]
    np.testing.assert_allclose(sums(model, TEXTS[::-1], batch_size=1)[::-1], found, 1e-4)
    # A text of up to 7 tokens has one hidden at a time.
    ids, hidden = torch.tensor(own("j k l")["input_ids"]).expand(3, -1), torch.eye(5, dtype=torch.bool)[1:4]
    expected = model(ids.masked_fill(hidden, own.mask_token_id), labels=ids.masked_fill(~hidden, -100)).loss
    assert found[1, 0] == pytest.approx(3 * float(expected), 1e-4)
    collated = transformers.DataCollatorForLanguageModeling(own, mlm_probability=0.5)(
        [own(one) for one in TEXTS]
    )
    np.testing.assert_allclose(sums(model, dict(collated)), found, 1e-4)


def test_the_loss_decides_though_no_shift_is_seen():
    draw = np.random.default_rng(0)
    source = [" ".join(draw.choice(list("abcdefgh"), 6)) for _ in range(45)]
    model, target = gpt(), source[40:]
    recorder = nc.Recorder(model, source=source[:40], target=target, preprocess=tokenizer())
    losses = [own_sums(gpt(seed), target)[:, 0].sum() for seed in range(4)]
    for seed, loss in enumerate(losses):
        model.load_state_dict(gpt(seed).state_dict())
        recorder.record(seed, source_score=loss)  # so source validation takes the worst
    choice = recorder.choice
    assert not choice.diagnosis.shifted and choice.diagnosis.score is None
    assert list(choice.ranking) == np.argsort(losses).tolist() and choice.stability is not None


@pytest.mark.parametrize("is_lora", [False, True])
def test_the_commands_on_a_trainers_run(is_lora, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    gpt().save_pretrained("base")
    model, own = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), tokenizer()
    if is_lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    steps = {"max_steps": 12, "save_steps": 3, "eval_steps": 3, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments("run", learning_rate=0.03, use_cpu=True, report_to=[], **steps)
    collator, training = (
        transformers.DataCollatorForLanguageModeling(own, mlm=False),
        [own(one) for one in TEXTS],
    )
    transformers.Trainer(model, arguments, collator, training, training, own).train()
    target = [" ".join(text.split()[::-1]) for text in TEXTS]
    for name, texts in {"source.txt": TEXTS, "target.txt": target}.items():
        (tmp_path / name).write_text("\n".join(texts))

    def loss_of(folder):
        loader = peft.AutoPeftModelForCausalLM if is_lora else transformers.AutoModelForCausalLM
        return np.divide(*own_sums(loader.from_pretrained(folder).eval(), target).sum(0))

    def answer(*words):
        capsys.readouterr()
        main([*words, "run", "--source", "source.txt", "--target", "target.txt", "--json"])
        return json.loads(capsys.readouterr().out)

    losses = {step: loss_of(f"run/checkpoint-{step}") for step in (3, 6, 9, 12)}
    choice = answer("select")
    assert choice["task"] == "causal-lm"
    assert is_lora or choice["step"] != choice["source_val"]["step"]
    assert {row["step"]: -row["score"] for row in choice["ranking"]} == pytest.approx(losses, 1e-4)
    nc.ship(None, "run", "shipped", source="source.txt", target="target.txt")
    assert loss_of("shipped") == pytest.approx(min(losses.values()))
