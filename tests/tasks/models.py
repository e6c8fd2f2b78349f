"""Tiny models of each task."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *"abcdefghijklmnopqrstuvwx"]
TEXTS = ["a b c d e f g h i", "j k l", "m n o p q r", "s t u v w x a c e g i k", "b d"]
TAGS = {0: "O", 1: "B-PER", 2: "I-PER"}


def mlp(width: int, *after: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, width), *after)


def segmenter(classes: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, classes, 1))


def tokenizer(**options) -> transformers.PreTrainedTokenizerFast:
    core = Tokenizer(models.WordPiece({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    inputs = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_input_names=inputs, **special, **options
    )


def gpt(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.5}
    ends = {"bos_token_id": 2, "eos_token_id": 3}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(WORDS), **sizes, **ends)
    ).eval()


def bert(head: str, **settings) -> nn.Module:
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.5, **sizes, **settings)
    return getattr(transformers, f"Bert{head}")(config).eval()
