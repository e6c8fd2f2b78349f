"""Real architectures at a tiny size."""

from argparse import Namespace

import lightning
import numpy as np
import peft
import pytest
import timm.models
import torch
import torchvision
import transformers as tf
from core.small import (
    assert_moments,
    batch_sizes,
    counting,
    equation_1,
    network,
    record,
    rows,
    save_run,
    sentences,
)
from PIL import Image
from runs.opening import open_run
from torch import nn

import neural_coherence as nc

SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
PICTURES = {"image_size": 32, "patch_size": 8, **SIZES}
WORDS = {"vocab_size": 30, **SIZES}
T5 = {"vocab_size": 30, "d_model": 8, "d_kv": 4, "d_ff": 12, "num_layers": 1, "num_heads": 2}


def levit(seed=0):
    sizes = {"embed_dim": (8, 16), "key_dim": 4, "depth": (1, 1), "num_heads": (2, 2)}
    model = timm.models.Levit(img_size=32, num_classes=3, **sizes)
    for parameter in model.parameters():  # the biases and norms behind its cache start at zero
        nn.init.normal_(parameter, std=0.5)
    return model


def bert(**settings):
    return tf.BertForSequenceClassification(tf.BertConfig(**WORDS | settings))


def lora(**settings):
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False, **settings)
    return peft.get_peft_model(bert(), config)


# Each with a module whose output is checked against Eq. 1.
IMAGE_MODELS = {
    "convnext": (lambda: timm.models.ConvNeXt(depths=(1,) * 4, dims=(8,) * 4), "stages.1.blocks.0.mlp.fc1"),
    "timm resnet": (
        lambda: timm.models.ResNet(timm.models.resnet.BasicBlock, (1,) * 4, channels=(8,) * 4),
        "layer2.0.bn1",
    ),
    "torchvision resnet": (
        lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4),
        "layer2.0.bn1",
    ),
    "timm vit": (
        lambda: timm.models.VisionTransformer(32, 8, embed_dim=8, depth=2, num_heads=2),
        "blocks.1.attn.qkv",
    ),
    "vit": (lambda: tf.ViTForImageClassification(tf.ViTConfig(**PICTURES)), "vit.layernorm"),
    "swin": (
        lambda: timm.models.SwinTransformer(32, embed_dim=8, depths=(2, 1), num_heads=(2, 2), window_size=2),
        "layers.0.blocks.1.attn.qkv",
    ),
    "levit": (levit, "stages.0.blocks.0.attn.proj.act"),
}
TEXT_MODELS = {
    "bert": (bert, "bert.encoder.layer.1.output.LayerNorm"),
    "albert": (
        lambda: tf.AlbertModel(tf.AlbertConfig(embedding_size=4, **WORDS)),
        "encoder.albert_layer_groups.0.albert_layers.0.ffn",
    ),
    "gpt-2": (
        lambda: tf.GPT2LMHeadModel(tf.GPT2Config(vocab_size=30, n_embd=8, n_layer=2, n_head=2)),
        "lm_head",
    ),
    "t5": (lambda: tf.T5ForConditionalGeneration(tf.T5Config(**T5)), "encoder.final_layer_norm"),
    "opt": (
        lambda: tf.OPTForCausalLM(tf.OPTConfig(ffn_dim=12, word_embed_proj_dim=8, **WORDS)),
        "model.decoder.layers.1.fc1",
    ),
    "mixtral": (
        lambda: tf.MixtralForCausalLM(tf.MixtralConfig(num_key_value_heads=2, **WORDS)),
        "model.layers.1.mlp.experts",
    ),
    "lora": (lora, "base_model.model.bert.encoder.layer.1.attention.self.query"),
}


@torch.no_grad()
def outputs_of(model, name, calls):
    """The module's first output in each of these calls of the model."""
    seen = []
    with model.get_submodule(name).register_forward_hook(lambda _, __, out: seen.append(out.clone())):
        firsts = []
        for call in calls:
            seen.clear()
            call(model.eval())
            firsts.append(seen[0])
    return firsts


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models(name):
    build, layer = IMAGE_MODELS[name]
    model, source, target = build(), rows(4, 3, 32, 32), rows(3, 3, 32, 32, seed=1)
    run, alone = record(model, source, target), record(model, source, target, batch_size=1)
    assert_moments(run.target, alone.target, 1e-3)
    outputs = outputs_of(model, layer, [lambda model, x=x: model(x[None]) for x in target])
    assert_moments(run.target[0, run.layers.index(layer)], equation_1(torch.stack(outputs)), 1e-3)
    kinds = [type(model.get_submodule(one.partition("#")[0])) for one in run.layers]
    assert not {nn.Identity, nn.Dropout, nn.Flatten} & set(kinds)
    weighted = {key for key, module in model.named_modules() if isinstance(module, nn.Conv2d | nn.Linear)}
    assert weighted <= set(run.layers)
    assert run.target_domain.logits.shape[:2] == run.target_domain.features.shape[:2] == (1, 3)


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.parametrize("longest", [3, 8])  # the batch size, and the hidden size
def test_text_models(name, longest):
    build, layer = TEXT_MODELS[name]
    model, source, target = build(), sentences(longest, 2, 3), sentences(2, longest, 1, seed=1)
    with batch_sizes() as sizes:
        run = record(model, source, target, batch_size=3)
    assert sizes == {3}
    assert_moments(run.target, record(model, source, target, batch_size=1).target)
    start = {"decoder_input_ids": torch.zeros(1, 1, dtype=torch.long)} if name == "t5" else {}
    calls = [lambda model, one=one: model(input_ids=one["input_ids"][None], **start) for one in target]
    means = [output.flatten(0, -2).mean(0) for output in outputs_of(model, layer, calls)]
    assert_moments(run.target[0, run.layers.index(layer)], equation_1(torch.stack(means)))
    assert not any("lora_" in one or "base_layer" in one for one in run.layers)
    assert (f"{layer}#2" in run.layers) == (name == "albert")


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_wav2vec2_on_clips_of_several_lengths(norm):
    convolutions = {
        "conv_dim": (8, 8),
        "conv_kernel": (5, 3),
        "conv_stride": (3, 2),
        "feat_extract_norm": norm,
    }
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = tf.Wav2Vec2ForSequenceClassification(tf.Wav2Vec2Config(**SIZES, **convolutions, **positions))
    clips = [{"input_values": torch.randn(n), "attention_mask": torch.ones(n).long()} for n in (200, 90, 131)]
    run, layer = record(model, clips, clips), "projector"
    calls = [lambda model, one=one: model(one["input_values"][None]) for one in clips]
    means = [output[0].mean(0) for output in outputs_of(model, layer, calls)]
    assert_moments(run.target[0, run.layers.index(layer)], equation_1(torch.stack(means)))
    assert_moments(run.target, record(model, clips, clips, batch_size=1).target)


def test_a_masked_autoencoder_masks_the_same_patches_every_time():
    model, x = tf.ViTMAEModel(tf.ViTMAEConfig(**PICTURES)), rows(4, 3, 32, 32)
    np.testing.assert_equal(
        record(model, x, x, batch_size=4).target, record(model, x, x, batch_size=3).target
    )


def test_levits_cache_never_outlives_its_weights(tmp_path):
    model, x = levit().eval(), rows(3, 3, 32, 32)
    before = model(x)
    run = nc.measure(model, save_run(tmp_path / "run", [1, 2], levit), source=x, target=x)
    assert torch.equal(model(x), before)
    fresh = levit()
    fresh.load_state_dict(torch.load(run.paths[1]))
    np.testing.assert_equal(run.target[1], record(fresh, x, x).target[0])


def test_a_lightning_module_without_forward(examples):
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.loss = network(), nn.CrossEntropyLoss()

    run = record(Task(), **examples)
    assert run.layers == ("net.0", "net.1", "net.2", "net.3")
    np.testing.assert_equal(run.target, record(network(), **examples).target)


def save_folders(folder, build):
    for step in (1, 2):
        torch.manual_seed(step)
        build().save_pretrained(folder / f"checkpoint-{step}")
    return {"source": sentences(5, 4, 6), "target": sentences(3, 7, seed=1), "store": folder / "kept.ncoh"}


@pytest.mark.parametrize("pooled", [True, False])
def test_a_bare_bert_is_built_with_a_pooler_only_if_it_was_saved_with_one(pooled, tmp_path):
    given = save_folders(tmp_path, lambda: tf.BertModel(tf.BertConfig(**WORDS), add_pooling_layer=pooled))
    assert ("pooler.dense" in nc.measure(None, tmp_path, **given).layers) == pooled


def test_a_changed_config_is_measured_again_and_a_saved_one_is_not(tmp_path):
    given, model = save_folders(tmp_path, bert), bert()

    def measured(model):
        with counting() as count:
            nc.measure(model, tmp_path, **given)
        return len(count)

    assert [measured(model), measured(model), measured(bert())] == [2, 1, 1]
    model.save_pretrained(tmp_path / ".copy")
    assert measured(model) == 1
    model.config.is_causal = True  # no module keeps a copy of this one
    assert min(measured(model), measured(bert(hidden_act="relu")), measured(bert(layer_norm_eps=1.0))) >= 2


def test_an_adapter_on_another_base_or_at_another_scale_is_measured_again(tmp_path):
    given = save_folders(tmp_path, lora)

    def measured(seed, **settings):
        torch.manual_seed(seed)
        with counting() as count:
            nc.measure(lora(**settings), tmp_path, **given)
        return len(count)

    assert [measured(0), measured(0), measured(1), measured(0, lora_alpha=1)] == [2, 1, 3, 3]


def nudged(model):
    for parameter in model.parameters():
        parameter.data += 0.002 * torch.randn_like(parameter)
    return model


def test_averaged_transformers_weights_load_with_from_pretrained(tmp_path):
    model = bert()
    run = nc.measure(None, tmp_path, **save_folders(tmp_path, lambda: nudged(model)))
    assert sorted(nc.average(nc.select_checkpoint(run), tmp_path / "mean", top=2)) == [1, 2]
    first, second, mean = (
        tf.BertForSequenceClassification.from_pretrained(path).state_dict() for path in (*run.paths, "mean")
    )
    torch.testing.assert_close(dict(mean), {key: (first[key] + second[key]) / 2 for key in first})


@pytest.mark.parametrize(("size", "crop"), [(32, 1), (64, 0.875), (384, 1)])
def test_the_convnext_repository_crops_only_at_middling_sizes(size, crop, tmp_path):
    args = Namespace(model="test_convnext", save_ckpt_num=3, input_size=size, crop_pct=None)
    weights = timm.create_model(args.model, num_classes=2).state_dict()
    torch.save({"model": weights, "epoch": 0, "args": args}, tmp_path / "checkpoint-0.pth")
    assert open_run(tmp_path).model().model.pretrained_cfg["crop_pct"] == crop


def test_a_timm_run_from_image_files_to_an_average_that_timm_loads(ncoh, tmp_path):
    model = timm.create_model("test_resnet", num_classes=2)
    folder = save_run(tmp_path / "run", range(3), lambda _: nudged(model))
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(3, 40, 50, 3), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(f"images/{index}.png")
    assert "conv1.0" in ncoh("inspect", folder, "--model", "timm:test_resnet")
    given = "--model", "timm:test_resnet", "--source", "images", "--target", "images/0.png", "images/1.png"
    ncoh("select", folder, *given, "--image-size", 32, "--average", "mean.pt", "--top", 3)
    mean = timm.create_model("test_resnet", num_classes=2, checkpoint_path="mean.pt")
    heads = [torch.load(path)["fc.weight"] for path in folder.iterdir()]
    torch.testing.assert_close(mean.fc.weight, torch.stack(heads).mean(0))
