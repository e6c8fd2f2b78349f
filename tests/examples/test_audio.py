"""Audio files, through a feature extractor."""

from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read_examples
from neural_coherence._probe.probe import Probe
from neural_coherence._report.preview import Previewer
from neural_coherence._settings import ProbeSettings

RATE = 16_000
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def tone(seconds=0.5, rate=RATE, hertz=440):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def save(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
    return path


def examples_of(given, preprocess=None, places=(), **options):
    preprocessing = Preprocessing(nn.Identity(), places, preprocess=preprocess)
    return read_examples(given, preprocessing, role="target", **options)


@pytest.fixture
def plain():
    return transformers.Wav2Vec2FeatureExtractor(do_normalize=False)


@pytest.fixture
def clips(tmp_path):
    return [save(tmp_path / f"{n}.wav", tone(n / 10, hertz=200 * n)) for n in (2, 3, 5)]


@pytest.mark.parametrize(
    ("name", "rate", "error"),
    [("a.WAV", 8_000, 1e-3), ("a.flac", 44_100, 1e-3), ("a.ogg", 48_000, 0.03), ("a.mp3", 44_100, 0.03)],
)
def test_any_format_and_rate_gives_the_same_mono_samples(tmp_path, plain, name, rate, error):
    stereo = tone(rate=rate)[:, None] * [1.5, 0.5]
    (samples,) = examples_of(save(tmp_path / name, stereo, rate), plain).batch([0])["input_values"]
    np.testing.assert_allclose(samples[800:-800], tone()[800:-800], atol=error)


def test_resampling_does_not_fold_high_tones_down(tmp_path, plain):
    path = save(tmp_path / "a.wav", tone(rate=48_000, hertz=12_000), 48_000)
    assert examples_of(path, plain).batch([0])["input_values"][0, 800:-800].abs().max() < 1e-3


def test_folders_are_classes_and_a_cover_is_passed_over(tmp_path, plain):
    for name in ("no/1.wav", "no/2.flac", "yes/1.ogg"):
        save(tmp_path / name, tone())
    Image.new("L", (4, 4)).save(tmp_path / "yes/cover.jpg")
    (tmp_path / "no/._1.wav").write_bytes(b"\0")
    assert examples_of(tmp_path, plain).labels == ("no", "no", "yes")
    assert len(examples_of(str(tmp_path / "*/*"), plain)) == 3


def test_parquet_holds_files_paths_or_samples(tmp_path, plain):
    path, packed = save(tmp_path / "a.wav", tone()), BytesIO()
    soundfile.write(packed, tone(), RATE, format="flac")
    files = [{"bytes": packed.getvalue(), "path": None}, {"bytes": None, "path": path.name}]
    for audio in (files, [{"array": tone(), "sampling_rate": RATE}] * 2):
        pq.write_table(
            pa.table({"text": ["a", "b"], "audio": audio, "label": [1, 0]}), tmp_path / "a.parquet"
        )
        examples = examples_of(tmp_path / "a.parquet", plain)
        assert examples.labels == (1, 0)
        np.testing.assert_allclose(examples.batch([0, 1])["input_values"], [tone()] * 2, atol=1e-4)


def wav2vec2(norm):
    config = transformers.Wav2Vec2Config(
        **SMALL,
        conv_dim=[4] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=1,
        feat_extract_norm=norm,
    )
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=norm == "layer")
    return transformers.Wav2Vec2ForSequenceClassification(config), extractor


def whisper():
    sizes = {"d_model": 12, "encoder_layers": 1, "encoder_ffn_dim": 8, "max_source_positions": 50}
    model = transformers.WhisperForAudioClassification(transformers.WhisperConfig(**sizes))
    return model, transformers.WhisperFeatureExtractor(chunk_length=1, return_attention_mask=True)


def ast():
    window = {"max_length": 64, "num_mel_bins": 32}
    model = transformers.ASTForAudioClassification(transformers.ASTConfig(**SMALL, **window))
    return model, transformers.ASTFeatureExtractor(**window)


FAMILIES = {
    "unmasked": lambda: wav2vec2("group"),
    "masked": lambda: wav2vec2("layer"),
    "whisper": whisper,
    "ast": ast,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_clip_gives_what_the_model_gives_for_it_alone(clips, family):
    model, extractor = FAMILIES[family]()
    examples = examples_of(clips, extractor)
    probe, outputs = Probe(model.eval(), examples, ProbeSettings(batch_size=3)), []
    with probe.caller.evaluating():
        alone = [extractor(soundfile.read(one)[0], sampling_rate=RATE, return_tensors="pt") for one in clips]
        expected = [model(**inputs).logits for inputs in alone]
        with model.register_forward_hook(lambda _, __, output: outputs.append(output.logits)):
            probe.run(examples, "target")
    torch.testing.assert_close(torch.cat(outputs), torch.cat(expected), atol=1e-7, rtol=1e-4)
    assert probe.batch_size == (3 if family in ("whisper", "ast") else 1)


def test_clips_are_run_alone_even_if_the_probed_ones_end_on_a_whole_frame(clips, plain):
    settings = ProbeSettings(forward=lambda model, batch: model(batch["input_values"][:, None]))
    assert Probe(nn.Conv1d(1, 2, 8, stride=8), examples_of(clips, plain), settings).fixed_batch_size == 1


@pytest.mark.parametrize(("family", "seconds"), [("unmasked", 30), ("whisper", 1), ("ast", 0.655)])
def test_a_long_clip_is_cut_and_counted(tmp_path, family, seconds):
    extractor, samples = FAMILIES[family]()[1], tone(31)
    paths = [save(tmp_path / "long.wav", samples), save(tmp_path / "fits.wav", tone(seconds))]
    examples = examples_of(paths, extractor)
    assert len(examples.distinct("target")) == 1
    assert f"Cut to the first {seconds} s: 1 of the target examples." in examples.notes


def test_the_extractor_comes_from_the_run_or_from_preprocess(tmp_path, clips, plain):
    with pytest.raises(CoherenceError, match=r"no feature extractor.*preprocess"):
        examples_of(clips, None, [tmp_path])
    with pytest.raises(CoherenceError, match="The examples are audio"):
        examples_of(clips, transformers.BertTokenizer())
    plain.save_pretrained(tmp_path)
    assert examples_of(clips, None, [tmp_path]).digest == examples_of(clips, plain).digest
    seconds = examples_of(clips, lambda clip: [len(clip["array"]) / clip["sampling_rate"]])
    np.testing.assert_allclose(seconds.batch([0, 1, 2]), [[0.2], [0.3], [0.5]])


def test_an_unusable_clip_is_named(tmp_path, clips, plain):
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(99))
    save(tmp_path / "none.wav", tone(0))
    for name, reason in (("memo.m4a", "WAV, FLAC"), ("none.wav", "25 ms")):
        with pytest.raises(CoherenceError, match=f"{name} is unreadable.*{reason}"):
            examples_of(tmp_path / name, plain)
    assert len(examples_of(tmp_path, plain, skip_unreadable=True)) == len(clips)


@pytest.mark.parametrize("family", ["whisper", "ast"])
def test_the_report_draws_a_higher_tone_higher(clips, family):
    previewer = Previewer({"checkpoints": None, "preprocess": FAMILIES[family]()[1]})
    pictures = previewer.gallery(clips, "target", None, (), ()).items.values()
    rows = [np.asarray(picture).mean(1).argmin() for picture in pictures]
    assert rows[0] > rows[1] > rows[2]


def test_the_report_draws_a_waveform(tmp_path, plain):
    path = save(tmp_path / "a.wav", np.concatenate([tone(), 0 * tone()]))
    gallery = Previewer({"checkpoints": None, "preprocess": plain}).gallery(path, "target", None, (), ())
    ink = (np.asarray(gallery.items[1]) < 128).mean(0)
    assert ink[:60].min() > 0.9 and ink[70:].max() < 0.05
