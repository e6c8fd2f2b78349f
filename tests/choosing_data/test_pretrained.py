"""The choice with no training, under tiny encoders that their own libraries saved."""

import csv
import itertools
import json

import numpy as np
import pytest
import soundfile
import timm
import torch
import transformers
from choosing_data.worlds import CANDIDATES, WIDTH, examples, near, train
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

import neural_coherence as nc
from neural_coherence._cli import main
from neural_coherence._datasets import encoders
from neural_coherence._datasets.samples import Modality
from neural_coherence._examples.files import excerpts, list_paths
from neural_coherence._rules.datasets import remoteness

TOPICS = {"food": ["soup", "bread", "salt", "rice"], "sport": ["goal", "match", "team", "race"]}
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def select(candidates=CANDIDATES, **options):
    return nc.select_dataset(candidates, log=None, **{"encoder": network()} | options)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, 32))


def tinted(channel, count, seed=0):
    pixels = 0.3 * torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(seed))
    return pixels + 0.6 * torch.eye(3)[channel, :, None, None]


def as_images(pixels):
    return [Image.fromarray(one.mul(255).round().byte().permute(1, 2, 0).numpy()) for one in pixels]


def sentences(topic, count, words=8, seed=0):
    return [" ".join(row) for row in np.random.default_rng(seed).choice(TOPICS[topic], (count, words))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *itertools.chain(*TOPICS.values())]
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 8, "pad_token_id": 0}
    sizes |= {"encoder_attention_heads": 1, "decoder_attention_heads": 1, "encoder_ffn_dim": 16}
    parts = {
        Modality.IMAGES: (
            transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **TINY)),
            transformers.ViTImageProcessor(size={"height": 16, "width": 16}),
        ),
        Modality.TEXT: (
            transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY)),
            transformers.BertTokenizer({word: index for index, word in enumerate(words)}),
        ),
        Modality.AUDIO: (
            transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)),
            transformers.WhisperFeatureExtractor(),
        ),
    }
    for modality, both in parts.items():
        for part in both:
            part.save_pretrained(root / modality)
    return {modality: str(root / modality) for modality in parts}


@pytest.fixture
def defaults(saved, monkeypatch):
    monkeypatch.setattr(encoders, "DEFAULTS", saved)
    return saved


@pytest.mark.parametrize("method", ["auto", "cosine"])
@pytest.mark.parametrize("name", CANDIDATES)
def test_the_dataset_that_the_target_comes_from_wins(method, name):
    pick = select(target=near(name), method=method)
    assert (pick.name, pick.near, pick.trials, pick.encoder) == (name, True, (), "Sequential")
    assert list(pick.scores.values()) == sorted(pick.scores.values(), reverse=True)


def test_size_decides_between_like_datasets_and_does_not_outweigh_likeness():
    candidates = {"few": examples(2, 100), "many": examples(2, 5000, 1), "other": examples(-2, 100_000)}
    assert select(candidates, target=near("high")).ranking == ("many", "few", "other")


def test_copies_do_not_make_a_dataset_large():
    candidates = {"copies": examples(2, 4).repeat(100, 1), "distinct": examples(2, 300, 1)}
    smallness = select(candidates, target=near("high")).verdict.parts["smallness"]
    assert smallness[0] > 1.5 * smallness[1]


def test_a_large_dataset_is_sampled_and_an_endless_one_is_cut():
    class Huge(Dataset):
        fetched = 0

        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            self.fetched += 1
            return examples(2, 1, index)[0], "a class with a name"

    huge, endless = Huge(), itertools.cycle(examples(-2, 500))
    assert select({"huge": huge, "endless": endless}, target=near("high")).name == "huge"
    assert huge.fetched < 100


@pytest.mark.parametrize("training", [None, train])
def test_noise_gets_no_confident_pick(training):
    options = {"encoder": network()} if training is None else {}
    noise = 3 * torch.randn(5, WIDTH)
    targets = {"noise": noise, "real": near("low")}
    candidates = {name: CANDIDATES[name] for name in ("low", "high")}
    picks = nc.select_dataset(training, candidates, targets=targets, log=None, **options)
    assert (picks["real"].near, picks["noise"].near, picks["noise"].to_dict()["near"]) == (True, False, False)
    assert "holds on" in str(picks["real"])
    assert "holds on 100%" not in str(picks["noise"])
    assert "no candidate is near" in str(picks["noise"]).splitlines()[1]
    assert "no_evidence" in [warning.kind for warning in picks["noise"].warnings]


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "csv", "tsv"])
def test_excerpts_of_a_large_file_are_whole_records_from_all_over_it(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "LARGE_BYTES", 1000)
    awkward = ' é, "so"' if suffix == "txt" else ' é,\n"so"\t\n1,2\n.'
    texts = [
        f"{row}" + awkward * int(times)
        for row, times in enumerate(np.random.default_rng(0).geometric(0.3, 5000))
    ]
    with (path := tmp_path / f"large.{suffix}").open("w", newline="", encoding="utf-8") as file:
        if suffix in ("csv", "tsv"):
            rows = [("label", "Text"), *enumerate(texts)]
            csv.writer(file, "excel" if suffix == "csv" else "excel-tab").writerows(rows)
        else:
            file.writelines(f"{json.dumps({'text': one}) if suffix == 'jsonl' else one}\n" for one in texts)
    listing = list_paths([str(path)], None, roughly=True)
    found = [listing.fetch(row)[0] for row in range(0, listing.total, 50)]
    assert "excerpts" in listing.notes[-1]
    assert listing.total == pytest.approx(len(texts), rel=0.1)
    assert set(found) <= set(texts)
    assert np.mean([texts.index(one) for one in found]) == pytest.approx(len(texts) / 2, rel=0.1)


def test_a_large_table_under_a_title_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "LARGE_BYTES", 10)
    (path := tmp_path / "titled.csv").write_text("Reviews,\ntext,label\n" + "good,1\nbad,0\n" * 20)
    assert list_paths([str(path)], None, roughly=True).total == 40


def test_with_trainings_noise_is_told_from_pictures_by_the_pixels_alone():
    def smooth(side, count):
        return nn.functional.interpolate(torch.rand(count, 3, side, side), 16, mode="bilinear")

    models = {name: nn.Conv2d(3, 4, 3) for name in "ab"}
    candidates = {"a": as_images(smooth(3, 20)), "b": as_images(smooth(4, 20))}
    for target, expected in (
        (as_images(smooth(4, 5)), True),
        (as_images(smooth(16, 5)), False),
        (smooth(4, 5), None),
    ):
        assert nc.select_dataset(models, candidates, target=target, log=None).near is expected


def test_the_misfit_of_own_examples_is_that_of_leaving_each_out():
    own = np.random.default_rng(0).normal(size=(40, 60))
    closed = remoteness._misfits(own, own[:1])[0]
    loop = [remoteness._misfits(np.delete(own, row, 0), own[[row]])[1] for row in range(len(own))]
    assert closed == pytest.approx(np.quantile(loop, remoteness.OWN), rel=0.02)


def test_a_search_serves_subsets_of_candidates_and_examples():
    target = torch.cat([near("low", 3), near("high", 3)])
    search = nc.DatasetSearch(CANDIDATES, target=target, encoder=network(), log=None)
    assert search.trainings() == 0
    assert [search.select(examples=rows).name for rows in ([0, 1, 2], [3], [4, 5])] == ["low", "high", "high"]
    assert search.select(examples=[0, 1, 2], among=["high", "mid"]).ranking == ("mid", "high")
    assert search.select(among=["high", "low"]).mixture["low"] == pytest.approx(0.5, abs=0.1)
    for wrong in ({"examples": [6]}, {"examples": [1, 1]}, {"among": ["low"]}, {"among": ["low", "none"]}):
        with pytest.raises(nc.CoherenceError, match=next(iter(wrong))):
            search.select(**wrong)


def test_the_users_module_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.BatchNorm1d(8))
    select(target=near("low"), encoder=model)
    assert (model.training, model[1].num_batches_tracked) == (True, 0)


def test_pixels_in_any_form_are_images(defaults):
    forms = [as_images, lambda x: x, lambda x: x.mul(255).round().byte().permute(0, 2, 3, 1).numpy()]
    picks = [
        select(
            {"red": form(tinted(0, 12)), "blue": form(tinted(2, 12))},
            target=form(tinted(0, 3, 1)),
            encoder=None,
        )
        for form in forms
    ]
    assert (picks[0].name, picks[0].encoder) == ("red", defaults[Modality.IMAGES])
    assert picks[0].scores == picks[1].scores == picks[2].scores


def test_a_folder_that_timm_saved(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    candidates = {"red": tinted(0, 8), "blue": tinted(2, 8)}
    assert select(candidates, target=tinted(2, 3, 1), encoder=tmp_path, image_size=16).name == "blue"


def test_longer_texts_make_a_dataset_larger(defaults):
    candidates = {"long": sentences("food", 30, 64), "short": sentences("food", 30, 8)}
    pick = select(
        candidates | {"sport": sentences("sport", 30)}, target=sentences("food", 5, seed=1), encoder=None
    )
    assert pick.ranking[-1] == "sport"
    long, short, _ = pick.verdict.parts["smallness"]
    assert short / long == pytest.approx(8**0.25, rel=0.05)


def test_clips_of_any_length_and_rate(defaults, tmp_path):
    generator = np.random.default_rng(0)
    for name, pitch, rate in (("low", 200, 8000), ("high", 3000, 22050), ("target", 3000, 16000)):
        (tmp_path / name).mkdir()
        for seconds in (0.3, 1, 6):
            phase = np.arange(int(seconds * rate)) * 2 * np.pi * pitch * generator.uniform(1, 1.05) / rate
            soundfile.write(tmp_path / name / f"{seconds}.wav", 0.5 * np.sin(phase), rate)
    pick = select(
        {name: tmp_path / name for name in ("low", "high")}, target=tmp_path / "target", encoder=None
    )
    assert (pick.name, pick.encoder) == ("high", defaults[Modality.AUDIO])


def test_text_in_another_script_gets_the_multilingual_encoder(saved, monkeypatch):
    monkeypatch.setattr(encoders, "DEFAULTS", {Modality.OTHER_SCRIPTS: saved[Modality.TEXT]})
    candidates = {topic: sentences(topic, 4) for topic in TOPICS}
    assert select(candidates, target=["хлеб и соль"], encoder=None).encoder == saved[Modality.TEXT]


def test_the_command_names_its_encoder_and_writes_a_report(defaults, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, topic, seed in (("food", "food", 0), ("sport", "sport", 0), ("few", "sport", 1)):
        (tmp_path / f"{name}.txt").write_text("\n".join(sentences(topic, 12, seed=seed)))
    arguments = "select-data a=food.txt b=sport.txt --target few.txt --json --report why.html --show-examples"
    assert main(arguments.split()) == 0
    answer, page = json.loads(capsys.readouterr().out), (tmp_path / "why.html").read_text()
    assert (answer["name"], answer["near"], answer["encoder"]) == ("b", True, defaults[Modality.TEXT])
    assert sentences("sport", 1, seed=1)[0] in page
    assert "another way" not in page


def test_an_encoders_own_code_is_never_run(tmp_path):
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **TINY)).save_pretrained(tmp_path)
    config = {"architectures": ["Own"], "model_type": "own", "auto_map": {"AutoModel": "own.Own"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(nc.CoherenceError, match="never run"):
        select(target=near("low"), encoder=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": None}, "--encoder"),
        ({"encoder": "no-such-folder"}, "the encoder no-such-folder"),
        ({"target": ["some words"]}, "one kind"),
        ({"target": torch.zeros(3, 5)}, "one shape"),
        ({"method": "paper"}, "needs a training function"),
        ({"store": "trials"}, "no training function"),
        ({"candidates": {"a": near("low"), "b": near("low", 1)}}, "'b' has one example"),
        ({"candidates": {"a": near("low"), "b": []}}, "candidate 'b'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(nc.CoherenceError, match=message):
        select(**{"target": near("low")} | options)
