"""The mean of adapters is the mean of their updates, as PEFT computes them."""

import copy
import json

import huggingface_hub
import peft
import pytest
import torch
import transformers as hf
from export.picks import nudge, plain_mean, ranked
from peft.tuners.tuners_utils import BaseTunerLayer
from runs.opening import open_run
from torch import nn

import neural_coherence as nc
from neural_coherence._export.adapters import MAX_ERROR
from neural_coherence._export.mean import mean_of

LAYERS = ["linear", "narrow", "conv", "embedding"]


def adapted(config):
    layers = nn.Linear(12, 10), nn.Linear(12, 2), nn.Conv2d(4, 8, 3), nn.Embedding(20, 12)
    model = peft.get_peft_model(nn.ModuleDict(zip(LAYERS, layers, strict=True)), config)
    nudge(model, 0.3)
    return model


def updates(model, state):
    model = copy.deepcopy(model)
    model.load_state_dict(state)
    layers = {name: one for name, one in model.named_modules() if isinstance(one, BaseTunerLayer)}
    return {name: layer.get_delta_weight("default").detach() for name, layer in layers.items()}


def error(model, mean, states):
    found, expected = updates(model, mean), plain_mean([updates(model, state) for state in states])
    return max((found[name] - update).norm() / update.norm() for name, update in expected.items())


def bert(**options):
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=9, **size, **options))


@pytest.mark.parametrize(
    "options", [{}, {"use_rslora": True, "rank_pattern": {"conv": 2}}, {"use_dora": True}], ids=str
)
def test_lora_updates_are_averaged_whatever_their_factors(options):
    model = adapted(peft.LoraConfig(r=4, target_modules=LAYERS, **options))
    states = [nudge(model) for _ in range(3)]
    states[1] = {k: -v if "_A." in k or "_B." in k else v for k, v in states[1].items()}  # the same update
    mean, _ = mean_of(enumerate(states), model, strict=True)
    assert error(model, mean, states) < 0.01 < 0.5 < error(model, plain_mean(states), states)
    for key in filter(lambda key: "magnitude" in key, mean):
        torch.testing.assert_close(mean[key], plain_mean(states)[key])


@pytest.mark.parametrize("kind", [peft.LoraConfig, peft.LoHaConfig, peft.LoKrConfig])
def test_the_error_is_bounded_or_the_checkpoint_is_left_out(kind):
    model = adapted(kind(r=2, target_modules=["linear"]))
    states = [nudge(model), nudge(model), nudge(model, 0.3)]
    mean, steps = mean_of(enumerate(states), model)
    assert steps == (0, 1)
    assert error(model, mean, states[:2]) < MAX_ERROR
    with pytest.raises(nc.CoherenceError, match=r"mean update.*--top 2"):
        mean_of(enumerate(states), model, strict=True)


def test_adapters_from_other_seeds_are_unrelated():
    models = [
        peft.get_peft_model(nn.Sequential(nn.Linear(64, 64)), peft.LoraConfig(target_modules=["0"]))
        for _ in range(2)
    ]
    states = [{k: v for k, v in nudge(model).items() if "lora_" in k} for model in models]
    with pytest.raises(nc.CoherenceError, match="another run"):
        mean_of(enumerate(states), models[0], strict=True)


def test_added_tokens_and_saved_modules_are_averaged(tmp_path):
    bert(tie_word_embeddings=False).save_pretrained(tmp_path / "base")

    def base():
        model = hf.BertForMaskedLM.from_pretrained(tmp_path / "base")
        model.resize_token_embeddings(12, mean_resizing=False)
        return model

    model = peft.get_peft_model(base(), peft.LoraConfig(r=2, modules_to_save=["transform"]))
    model.get_input_embeddings().requires_grad_()
    folders, states = [tmp_path / f"checkpoint-{step}" for step in (1, 2)], []
    for folder in folders:
        states.append(nudge(model, 0.005))
        model.save_pretrained(folder, save_embedding_layers=True)
    nc.average(ranked(folders), tmp_path / "mean", top=2)
    loaded = peft.PeftModel.from_pretrained(base(), tmp_path / "mean").state_dict()
    for key in filter(lambda key: "lora_" not in key, loaded):
        torch.testing.assert_close(loaded[key], plain_mean(states)[key])
    assert error(model, loaded, states) < MAX_ERROR

    config = folders[1] / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 64}))
    with pytest.raises(nc.CoherenceError, match="lora_alpha"):
        nc.average(ranked(folders), tmp_path / "scaled")


def test_the_base_is_loaded_at_its_recorded_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository, bases = tmp_path / "cache" / "models--org--base", {"main": bert(), "v1": bert()}
    (repository / "refs").mkdir(parents=True)
    for digit, (name, base) in enumerate(bases.items()):
        base.save_pretrained(repository / "snapshots" / (str(digit) * 40))
        (repository / "refs" / name).write_text(str(digit) * 40)
    model = peft.get_peft_model(bases["v1"], peft.LoraConfig(r=2), revision="v1")
    model.peft_config["default"].base_model_name_or_path = "org/base"
    model.save_pretrained(tmp_path / "run" / "checkpoint-1", save_embedding_layers=False)
    built = open_run(tmp_path / "run").model().model
    assert torch.equal(built.get_input_embeddings().weight, model.get_input_embeddings().weight)
