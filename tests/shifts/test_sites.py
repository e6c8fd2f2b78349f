"""On the real architectures: the layers are found, and their weights do what was done in passing."""

import numpy as np
import peft
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from neural_coherence._models.by_name import BuiltModel
from neural_coherence._probe.measurement import Measurement
from neural_coherence._settings import ProbeSettings
from neural_coherence._shift.collectors import Correcting
from neural_coherence._shift.folds import trying
from neural_coherence._shift.reference import Reference

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = SMALL | {"vocab_size": 50, "num_labels": 3, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 8}


def pictures():
    return torch.randn(32, 3, 32, 32)


def sentences():
    return [
        {"input_ids": torch.randint(1, 50, (n,)), "attention_mask": torch.ones(n).long()}
        for n in range(4, 36)
    ]


def text_model(config):
    return transformers.AutoModelForSequenceClassification.from_config(config)


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=7, **options)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(6), nn.LayerNorm(6)
        self.second.weight, self.second.bias = self.first.weight, self.first.bias
        self.mix, self.head = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.second(self.mix(self.first(x))))


class TokensFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 8), nn.Linear(8, 3)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16)

    def forward(self, input_ids, attention_mask):
        return self.head(self.encoder(self.embed(input_ids.T), src_key_padding_mask=attention_mask == 0)[0])


# Each with its examples, its number of sites, and whether it has a stem and a head's bias.
MODELS = {
    "resnet": (from_timm("test_resnet"), pictures, 15, True, True),
    "norm with activation": (from_timm("test_efficientnet"), pictures, 13, True, True),
    "group norm with activation": (from_timm("test_efficientnet_gn"), pictures, 13, True, True),
    "convnext": (from_timm("test_convnext"), pictures, 14, True, True),
    "vit": (from_timm("test_vit", img_size=32), pictures, 13, True, True),
    "swin": (
        from_timm("swin_tiny_patch4_window7_224", img_size=32, embed_dim=6, depths=(2, 2), num_heads=(1, 2)),
        pictures, 11, True, True,
    ),
    "frozen batch norm": (
        lambda: torchvision.models.resnet18(norm_layer=torchvision.ops.FrozenBatchNorm2d),
        pictures, 20, True, True
    ),
    "transformers' convnext": (
        lambda: transformers.ConvNextForImageClassification(
            transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1], num_labels=3)
        ),
        pictures, 5, True, True,
    ),
    "bert": (lambda: text_model(transformers.BertConfig(**TEXT)), sentences, 5, False, True),
    "albert": (lambda: text_model(transformers.AlbertConfig(**TEXT)), sentences, 3, False, True),
    "llama": (lambda: text_model(transformers.LlamaConfig(**DECODER)), sentences, 5, False, False),
    "gemma": (lambda: text_model(transformers.GemmaConfig(**DECODER)), sentences, 5, False, False),
    "own normalisation": (
        lambda: nn.Sequential(torchvision.transforms.Normalize(0.5, 0.2), from_timm("test_resnet")()),
        pictures, 15, True, True,
    ),
    "tied": (Tied, lambda: torch.randn(32, 6), 1, False, True),
    "tokens first": (TokensFirst, sentences, 2, False, True),
}  # fmt: skip


def measured(model, examples, **options):
    return Measurement(BuiltModel(model), examples, {"target": examples}, ProbeSettings(**options))


@pytest.mark.parametrize("name", MODELS)
def test_a_correction_in_the_weights_is_the_one_that_was_made_in_passing(name):
    build, examples, count, has_stem, has_head = MODELS[name]
    measurement, weights, corrections = measured(build(), examples()), {}, {}

    def correct(site, moments):
        scale, offset = corrections.setdefault(site, 0.3 * torch.randn(2, moments.shape[2]))
        weights.update(site.fold(1 + scale, offset * site.fold.shifts))
        return 1 + scale, offset * site.fold.shifts

    with measurement.probe.caller.evaluating():
        reference = Reference(measurement)
        sites, source = reference.sites, measurement.compared_source
        passing = reference.outputs(source, "source", Correcting(sites.layers, correct), together=True)[
            "logits"
        ]
        with trying(weights):
            folded = reference.outputs(source, "source")["logits"]
    assert (len(sites.layers), bool(sites.stem), sites.head_bias is not None) == (count, has_stem, has_head)
    assert not sites.unusable
    change = np.abs(passing - reference.source.logits).max()
    assert np.abs(folded - passing).max() < 1e-3 * change


@pytest.mark.parametrize("name", ["bert", "albert", "llama", "tokens first"])
def test_padding_counts_for_nothing(name):
    model, examples, moments = MODELS[name][0](), sentences(), []
    for size in (1, 32):
        measurement = measured(model, examples, batch_size=size)
        with measurement.probe.caller.evaluating():
            moments.append(Reference(measurement).source.moments)
    torch.testing.assert_close(*moments, atol=1e-4, rtol=1e-3)


def test_moments_are_those_of_each_channel():
    model, examples = nn.Sequential(nn.Conv2d(3, 32, 1), nn.GroupNorm(1, 32)).eval(), pictures()
    measurement = measured(model, examples)
    with measurement.probe.caller.evaluating():
        found = Reference(measurement).source.moments["1"]
        output = model(measurement.compared_source.batch(slice(None))).double()
    expected = torch.stack([output.mean((2, 3)), output.square().mean((2, 3))])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("saved", "sites"), [(None, 0), (["LayerNorm"], 5)])
def test_under_an_adapter_only_what_it_saves_may_change(saved, sites):
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, modules_to_save=saved)
    measurement = measured(peft.get_peft_model(MODELS["bert"][0](), config), sentences())
    with measurement.probe.caller.evaluating():
        found = Reference(measurement).sites
    assert sum(site.fold is not None for site in found.layers) == sites
    assert len(found.unusable) == 5 - sites
    assert found.head_bias is not None


def test_a_norm_that_has_no_channels_is_named():
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.LayerNorm([2, 32, 32]), nn.Flatten(), nn.Linear(2048, 3))
    measurement = measured(model, pictures())
    with measurement.probe.caller.evaluating():
        assert Reference(measurement).sites.unusable == ("1",)
