"""Records that hold words, token ids or chats."""

import json

import pandas as pd
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._examples.columns import Words
from neural_coherence._examples.listing import NoteLog
from neural_coherence._examples.tokens import TextTransform

WORDS = ["?", "<s>", "</s>", "system", "user", "assistant", "good", "bad", "tools"]
TEMPLATE = (
    "<s>{% if tools %}tools {% endif %}"
    "{% for one in messages %}{{ one.role }} {{ one.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
ASKED, ANSWERED = {"role": "user", "content": "good"}, {"role": "assistant", "content": "bad"}
TALK = "<s> user good </s> assistant bad </s>"
WRITERS = {
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "records.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "records.jsonl": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "columns.json": lambda frame, path: frame.to_json(path),
    "table.json": lambda frame, path: frame.to_json(path, orient="table"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def tokenizer():
    """Has no pad token, and starts a text with the token that its template writes too."""
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    specials = {"bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE, **specials)


@pytest.fixture
def read(tmp_path, tokenizer):
    """What a model is given for each of the records, as words."""

    def read(*records, model=None, preprocess=tokenizer, name="a.jsonl", **options):
        WRITERS[name](pd.DataFrame(records), tmp_path / name)
        preprocessing = Preprocessing(model or nn.Identity(), preprocess=preprocess, **options)
        examples = read_examples(tmp_path / name, preprocessing, role="target")
        rows = (examples.batch([row])["input_ids"][0] for row in range(len(examples)))
        return [" ".join(WORDS[index] for index in row) for row in rows]

    return read


def gpt(**options):
    sizes = {"vocab_size": len(WORDS), "n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, **options)
    )


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"id": "x", "tokens": ["good", "bad"], "labels": ["O", "B-X"]}, "<s> good bad"),
        ({"text": "bad", "tokens": ["good", "bad"], "ner_tags": [0, 1]}, "<s> good bad"),
        ({"text": "bad good", "tokens": ["bad"], "label": 1}, "<s> bad good"),
        ({"id": "x", "input_ids": [1, 7], "labels": [-100, 7]}, "<s> bad"),
        ({"input_ids": [0, 1, 7, 99], "attention_mask": [0, 1, 1, 0]}, "<s> bad"),
        ({"tokens": [1, 6]}, "<s> good"),
        ({"prompt": "good", "messages": [ASKED, ANSWERED]}, TALK),
        ({"messages": json.dumps([ASKED, ANSWERED])}, TALK),
        ({"messages": [json.dumps(ASKED), json.dumps(ANSWERED)]}, TALK),
        ({"conversations": [{"from": "human", "value": "good"}, {"from": "gpt", "value": "bad"}]}, TALK),
        ({"prompt": "good", "completion": "bad"}, TALK),
        ({"prompt": [ASKED], "completion": [ANSWERED]}, TALK),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "good"}]}]},
            "<s> user good </s>",
        ),
        ({"system": "bad", "messages": [ASKED]}, "<s> system bad </s> user good </s>"),
        ({"tools": [{"type": "function"}], "messages": [ASKED]}, "<s> tools user good </s>"),
    ],
)
def test_every_container_gives_the_same_tokens(read, record, expected):
    for name in WRITERS:
        assert read(record, record, name=name) == [expected] * 2


def test_a_named_column_wins(read):
    assert read({"prompt": "good", "completion": "bad"}, text_column="prompt") == ["<s> good"]
    assert read({"chosen": [ASKED, ANSWERED], "rejected": [ASKED]}, text_column="chosen") == [TALK]


def test_a_generating_model_is_prompted_to_answer_and_a_long_chat_is_cut(read):
    chats = [ASKED], [ASKED, ANSWERED] * 2
    assert read(*({"messages": one} for one in chats), model=gpt()) == [
        "<s> user good </s> assistant",
        f"{TALK} user",
    ]


def test_without_a_template_a_pair_is_one_text_and_a_chat_is_refused(read, tokenizer):
    tokenizer.chat_template = None
    assert read({"prompt": "good", "completion": " bad"}) == ["<s> good bad"]
    with pytest.raises(CoherenceError, match="no chat template"):
        read({"messages": [ASKED]})


def test_chats_are_not_compared_with_plain_text(tmp_path, tokenizer):
    (tmp_path / "a.jsonl").write_text(json.dumps([ASKED]))
    preprocessing = Preprocessing(nn.Identity(), preprocess=tokenizer)
    read_examples(tmp_path / "a.jsonl", preprocessing, role="source")
    with pytest.raises(CoherenceError, match="chats and others plain text"):
        read_examples(["good bad"], preprocessing, role="target")


def test_a_function_gets_words_and_messages_but_no_ids(read):
    given = []
    for record in (
        {"tokens": ["a", "b"]},
        {"conversations": [{"from": "human", "value": "good"}]},
        {"tokens": [1]},
    ):
        read(record, preprocess=lambda raw: given.append(raw) or {"input_ids": [1]})
    assert given == [["a", "b"], [ASKED]]


@pytest.mark.parametrize(
    ("pad", "ids", "expected"),
    [
        (0, [0, 6, 0, 7, 2, 0, 0], "good ? bad </s>"),
        (2, [6, 2, 7, 2, 2, 2], "good </s> bad </s>"),
        (None, [6, 2, 2], "good </s>"),
        (None, [6] * 9, " ".join(["good"] * 8)),
    ],
)
def test_ids_without_a_mask_lose_their_padding_and_fit_the_model(read, pad, ids, expected):
    assert read({"input_ids": ids}, model=gpt(pad_token_id=pad), preprocess=None) == [expected]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input_ids": [1, 9]}, "record 1 .* token id 9, .* 9 tokens"),
        ({"input_ids": [1, -100]}, "integers from 0"),
        ({"input_ids": [0.5]}, "integers"),
        ({"input_ids": [1, 6], "attention_mask": [1]}, "differ in length"),
        ({"input_ids": [1, 6], "attention_mask": [0, 0]}, "empty"),
        ({"tokens": ["good", None]}, "list of words"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "text as its content"),
        ({"chosen": [ASKED], "rejected": [ASKED]}, "chosen.*--text-column"),
    ],
)
def test_bad_records_are_named(read, record, message):
    with pytest.raises(CoherenceError, match=message):
        read(record, model=gpt())


def test_a_published_byte_level_tokenizer_does_not_run_words_together():
    tokenizer = transformers.GPT2Tokenizer(vocab={"a": 0, "Ġ": 1, "Ġa": 2}, merges=[("Ġ", "a")])
    for is_own, expected in ((True, [0, 0]), (False, [2, 2])):
        encoded = TextTransform(tokenizer, "gpt2", nn.Identity(), is_own)(Words(["a", "a"]), NoteLog())
        assert (encoded["input_ids"], encoded.word_ids()) == (expected, [0, 1])


def test_json_beside_other_files_is_their_metadata(tmp_path, tokenizer):
    pd.DataFrame({"text": ["good"] * 3}).to_parquet(tmp_path / "a.parquet")
    for name in ("state.json", "dataset_info.json"):
        (tmp_path / name).write_text("{}")
    for given in (tmp_path, str(tmp_path / "*")):
        assert (
            len(read_examples(given, Preprocessing(nn.Identity(), preprocess=tokenizer), role="target")) == 3
        )


def test_records_in_memory_are_read_as_those_of_a_file(tokenizer):
    for record in ({"id": "x", "tokens": ["user", "good", "</s>"], "tags": [0, 1, 0]}, {"messages": [ASKED]}):
        examples = read_examples([record], Preprocessing(nn.Identity(), preprocess=tokenizer), role="target")
        assert examples.batch([0])["input_ids"].tolist() == [[1, 4, 6, 2]]
