"""What is read off a model, and what a config may not decide."""

import pytest
import torch
from torch import nn

from neural_coherence._models.batching import uses_batch_statistics
from neural_coherence._models.calling import unwrapped
from neural_coherence._models.from_config import from_config


class OwnNorm(nn.modules.batchnorm._BatchNorm):
    """As the libraries for meta-learning derive theirs."""


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (nn.BatchNorm2d(2), False),
        (nn.BatchNorm2d(2, track_running_stats=False), True),
        (OwnNorm(2, track_running_stats=False), True),
        (nn.InstanceNorm2d(2), False),
        (nn.GroupNorm(1, 2), False),
    ],
)
def test_which_norms_mix_the_examples_of_a_batch(norm, expected):
    assert uses_batch_statistics(nn.Sequential(nn.Conv2d(2, 2, 1), norm)) == expected


def test_nested_wrappers_come_off():
    model = nn.Sequential(nn.Linear(2, 2))
    assert unwrapped(torch.compile(nn.DataParallel(model), backend="eager")) is model


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "experts_implementation"])
def test_a_config_does_not_choose_the_kernels(key):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    model = from_config({"architectures": ["BertModel"], key: "its_own", **sizes}, "config.json").model
    assert "its_own" not in (model.config._attn_implementation, model.config._experts_implementation)
