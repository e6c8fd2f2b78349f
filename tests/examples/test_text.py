"""Text files and lists of strings, through a tokenizer."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._examples.files import text as text_files
from neural_coherence._models.calling import usual_forward
from neural_coherence._results.notes import Kind

ALL = slice(None)
WORDS = ["?", "</s>", "good", "bad", "café", ",", "very"]
TEXTS = ["very good café", "bad", "good, bad"]
IDS = [[6, 2, 4, 1], [3, 1, 0, 0], [2, 5, 3, 1]]


@pytest.fixture
def tokenizer():
    """Has no pad token and would pad on the left, as a GPT's does."""
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, padding_side="left")


def examples_of(given, preprocess=None, model=None, places=(), **options):
    preprocessing = Preprocessing(model or nn.Identity(), places, preprocess=preprocess, **options)
    return read_examples(given, preprocessing, role="target")


def ids_of(*args, **options):
    return examples_of(*args, **options).batch(ALL)["input_ids"].tolist()


def gpt(**options):
    config = transformers.GPT2Config(vocab_size=8, n_positions=6, n_embd=8, n_layer=1, n_head=1, **options)
    return transformers.GPT2ForSequenceClassification(config).eval()


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.txt", "very good café\nbad\ngood, bad\n", None),
        ("a.TXT", "\ufeffvery good café \r\n\r\nbad\r\ngood, bad", None),
        ("a.jsonl", "\n".join(map(json.dumps, TEXTS)), None),
        ("a.jsonl", "\n".join(json.dumps({"id": 1, "tweet": t, "label": 2}) for t in TEXTS), (2, 2, 2)),
        ("a.jsonl", "\n".join(json.dumps({"Text": t, "Label": "b"}) for t in TEXTS), ("b", "b", "b")),
        ("a.jsonl", "\n".join(json.dumps({"text": t, "label": 1.0}) for t in TEXTS), (1, 1, 1)),
        ("a.csv", "text;label\nvery good café;1\nbad;n/a\ngood, bad;0", None),
        ("a.csv", 'id,text,label\n1,very good café,1\n2,bad,0\n3,,1\n4,"good,\nbad",10\n', (1, 0, 10)),
        ("a.csv", "\ufeffMy data;\r\nReview;Label\r\nvery good café;b\r\nbad;a\r\ngood, bad;b", tuple("bab")),
        ("a.csv", "text\nvery good café\nbad\ngood, bad\n", None),
        ("a.tsv", "sentence\tlabel\nvery good café\t0.5\nbad\t1\ngood, bad\t0\n", None),
    ],
)
def test_text_files(tmp_path, tokenizer, name, content, labels):
    (tmp_path / name).write_bytes(content.encode())
    assert ids_of(tmp_path / name, tokenizer) == IDS
    assert examples_of(tmp_path / name, tokenizer).labels == labels


def test_a_stray_quote_swallows_no_rows(tmp_path, tokenizer):
    for name, mark in (("a.tsv", "\t"), ("a.csv", ",")):
        (tmp_path / name).write_text(f'text{mark}label\n"good{mark}1\nbad{mark}0\nvery" bad{mark}0\n')
    assert examples_of(tmp_path / "a.tsv", tokenizer).labels == (1, 0, 0)
    with pytest.raises(CoherenceError, match="line 2: a stray quote"):
        examples_of(tmp_path / "a.csv", tokenizer)


def test_a_label_missing_from_the_first_record_is_noted(tmp_path, tokenizer):
    (tmp_path / "a.jsonl").write_text('{"text": "good"}' + 2 * '\n{"text": "bad", "label": 1}')
    examples = examples_of(tmp_path / "a.jsonl", tokenizer)
    assert examples.labels is None and Kind.LABELS in [note.kind for note in examples.notes]


def test_other_containers(tmp_path, tokenizer):
    columns = {"id": ["x", "y", "z"], "words": TEXTS, "label": [0, 0, 1]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    records = [{"words": text, "label": label} for text, label in zip(TEXTS, [0, 0, 1], strict=True)]
    for form in (tmp_path / "a.parquet", columns, pd.DataFrame(columns), records, (TEXTS, [0, 0, 1])):
        examples = examples_of(form, tokenizer, text_column="words")
        assert (examples.batch(ALL)["input_ids"].tolist(), examples.labels) == (IDS, (0, 0, 1))
    for form in (TEXTS, iter(TEXTS), pd.Series(TEXTS, index=[7, 8, 9])):
        assert ids_of(form, tokenizer) == IDS
    assert examples_of((TEXTS, list("aba")), tokenizer).labels == tuple("aba")
    assert examples_of([("good", "a"), ("bad", "b")], tokenizer).labels == tuple("ab")
    assert ids_of(TEXTS, lambda text: tokenizer(text, return_tensors="pt")) == IDS


def test_a_folder_holds_one_text_a_file(tmp_path, tokenizer):
    for name, text in zip(["neg/1.txt", "neg/2.txt", "pos/1.txt"], TEXTS, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text.replace(" ", "\n"), encoding="utf-8")
    assert ids_of(tmp_path, tokenizer) == IDS
    assert examples_of(tmp_path, tokenizer).labels == ("neg", "neg", "pos")


def test_padding_does_not_change_what_a_causal_classifier_says(tokenizer):
    model = gpt(pad_token_id=7)
    examples = examples_of(TEXTS, tokenizer, model)
    alone = torch.cat([model(**examples.batch([row])).logits for row in range(3)])
    torch.testing.assert_close(model(**examples.batch(ALL)).logits, alone)


def test_a_causal_classifier_needs_no_pad_token(tokenizer):
    model = gpt()
    examples = examples_of(TEXTS, tokenizer, model)
    alone = torch.cat([model(**examples.batch([row])).logits for row in range(3)])
    torch.testing.assert_close(usual_forward(model, examples.batch(ALL)).logits, alone)
    assert model.config.pad_token_id is None


def test_long_text_is_cut_to_the_model_and_the_tokenizer_is_left_alone(tokenizer):
    tokenizer.backend_tokenizer.enable_truncation(2)
    before = tokenizer.backend_tokenizer.to_str()
    examples = examples_of(["good " * 9, "bad"], tokenizer, gpt())
    assert examples.batch([0])["input_ids"].tolist() == [[2, 2, 2, 2, 2, 1]]
    assert "Cut to 6 tokens: 1 of the target examples." in examples.notes
    assert (tokenizer.backend_tokenizer.to_str(), tokenizer.pad_token) == (before, None)


def test_roberta_has_two_positions_fewer_than_it_says(tokenizer):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.RobertaConfig(vocab_size=8, max_position_embeddings=7, **sizes)
    assert len(ids_of(["good " * 9], tokenizer, transformers.RobertaModel(config))[0]) == 5


def test_the_tokenizer_comes_from_the_run_or_else_from_the_models_origin(tmp_path, tokenizer):
    model, run, base = gpt(), tmp_path / "run", tmp_path / "base"
    model.config.save_pretrained(run)  # a config alone would give a tokenizer with no vocabulary
    with pytest.raises(CoherenceError, match=r"no tokenizer was found in .*run"):
        examples_of(TEXTS, None, model, [run])
    tokenizer.save_pretrained(base)
    assert ids_of(TEXTS, None, model, [run, base]) == IDS
    model.config.name_or_path = str(base)
    assert ids_of(TEXTS, None, nn.Sequential(model), [run]) == IDS
    (base / "tokenizer.json").write_text("{")
    with pytest.raises(CoherenceError, match=r"cannot load .*base"):
        examples_of(TEXTS, None, model)


@pytest.mark.parametrize("typo", ["reviews", "a sentence", ["revews.txt"], ["data/val"], ["*.jsonl"], ""])
def test_a_mistyped_path_is_not_read_as_text(tmp_path, monkeypatch, tokenizer, typo):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CoherenceError, match="no such file"):
        examples_of(typo, tokenizer)


def test_text_that_mentions_a_path_is_text(tokenizer):
    assert len(examples_of(["good/bad", "see https://example.org/a.png", "very " * 999], tokenizer)) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "save it as UTF-8"),
        ("a.txt", "good".encode("utf-16-le"), "save it as UTF-8"),
        ("a.txt", b"\n \n", "There are none"),
        ("a.txt", b"good\n" + b"a" * 1_000_001, "line 2 .* 1,000,001 characters"),
        ("a.jsonl", b'{"text": "good"}\n\n{"text": "ba', "Line 3 .* not one JSON object"),
        ("a.jsonl", b'{"premise": "good", "hypothesis": "bad"}', "premise.*--text-column"),
        ("a.csv", b"good\nbad\n", "--text-column"),
        ("a.csv", b"text,label\n", "no examples"),
        ("a.csv", b"text,label\n,1\n", "text in 'text'.*no text"),
        ("a.parquet", b"PAR1", "damaged"),
        ("a.docx", b"", "not of a kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, tokenizer, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CoherenceError, match=message):
        examples_of(tmp_path / name, tokenizer)


def test_a_huge_file_is_refused_unread(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setattr(text_files, "MAX_TEXT_BYTES", 3)
    (tmp_path / "a.txt").write_text("good")
    with pytest.raises(CoherenceError, match="limit of 3 bytes"):
        examples_of(tmp_path / "a.txt", tokenizer)
