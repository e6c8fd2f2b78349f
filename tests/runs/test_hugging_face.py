"""Runs of the real Hugging Face Trainer."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import peft
import pytest
import torch
import transformers as hf
from runs.opening import open_run
from runs.small_runs import (
    assert_same,
    assert_same_trajectories,
    halved,
    network,
    reasons,
    scores,
    snapshot,
    steps,
)

import neural_coherence as nc
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._export.writing import write_checkpoint

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "book"]


def bert_config(**options):
    return hf.BertConfig(vocab_size=len(WORDS), max_position_embeddings=16, **SMALL, **options)


def vit(folder):
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=8, patch_size=4, num_labels=3, **SMALL))
    return model, {"pixel_values": torch.randn(6, 3, 8, 8)}


def text_classifier(folder):
    model = hf.BertForSequenceClassification(bert_config(num_labels=3))
    return model, {"input_ids": torch.randint(1, len(WORDS), (6, 5))}


def lora(folder):
    hf.BertModel(bert_config()).save_pretrained(folder / "base")
    base = hf.AutoModelForSequenceClassification.from_pretrained(folder / "base", num_labels=3)
    return peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2)), text_classifier(folder)[1]


@pytest.fixture(scope="module", params=[vit, text_classifier, lora])
def trained(request, tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp(request.param.__name__)
    model, inputs = request.param(folder)
    data = torch.utils.data.StackDataset(**inputs, labels=torch.arange(6) % 3)
    live = SimpleNamespace(folder=folder / "run", model=model, inputs=inputs, states={}, metrics={})

    live.examples = {
        "source": inputs,
        "target": {name: values[:3].flip(-1) for name, values in inputs.items()},
    }
    live.recorder = nc.Recorder(model, **live.examples)

    class Watch(hf.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **_):
            live.states[state.global_step], live.metrics[state.global_step] = snapshot(model), metrics
            live.recorder.record(state.global_step, metrics["eval_margin"])

    trainer = hf.Trainer(
        model,
        hf.TrainingArguments(
            live.folder,
            max_steps=12,
            save_steps=4,
            eval_steps=4,
            eval_strategy="steps",
            metric_for_best_model="margin",
            label_names=["labels"],
            learning_rate=0.02,
            use_cpu=True,
            disable_tqdm=True,
        ),
        train_dataset=data,
        eval_dataset=data,
        processing_class=hf.BertTokenizer({word: number for number, word in enumerate(WORDS)}),
        data_collator=hf.default_data_collator,
        compute_metrics=lambda result: {"margin": float(result.predictions.std())},
        callbacks=[Watch()],
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    return live


@pytest.mark.parametrize("built_from_the_run", [True, False])
def test_moments_are_those_of_the_live_model(trained, built_from_the_run):
    model = None if built_from_the_run else trained.model
    measured = nc.measure(model, trained.folder, device="cpu", **trained.examples)
    assert_same_trajectories(measured, trained.recorder.trajectories)


def test_steps_and_scores_are_those_of_the_log(trained):
    run = open_run(trained.folder)
    assert (run.trainer, run.metric, run.higher_is_better) == ("Hugging Face", "eval_margin", True)
    assert (steps(run), list(reasons(run))) == ([4, 8, 12], ["run"])
    assert scores(run) == [trained.metrics[step]["eval_margin"] for step in (4, 8, 12)]
    assert run.config_places[:2] == (str(trained.folder / "checkpoint-12"), str(trained.folder))
    by_loss = open_run(trained.folder, metric="eval_loss")
    assert (scores(by_loss)[0], by_loss.higher_is_better) == (trained.metrics[4]["eval_loss"], False)


def test_the_built_model_takes_the_live_weights_of_each_step(trained):
    run = open_run(trained.folder)
    model = run.model(None).model
    for checkpoint in run.checkpoints:
        state = run.read(checkpoint, model)
        assert_same(state, {key: trained.states[checkpoint.step][key] for key in state})
        assert not model.load_state_dict(state, strict=not isinstance(model, peft.PeftModel)).unexpected_keys
    torch.testing.assert_close(
        model.eval()(**trained.inputs).logits, trained.model.eval()(**trained.inputs).logits
    )


def test_reading_leaves_the_live_model_and_the_generator_alone(trained, capfd):
    run, generator = open_run(trained.folder), torch.get_rng_state()
    run.read(run.checkpoints[0], trained.model)
    assert_same(trained.model.state_dict(), trained.states[12])
    assert torch.equal(torch.get_rng_state(), generator)
    assert capfd.readouterr() == ("", "")


def test_from_pretrained_loads_what_is_written(trained, tmp_path):
    run, out = open_run(trained.folder), tmp_path / "mean"
    state = halved(run.read(run.checkpoints[0], trained.model))
    write_checkpoint(run, state, run.checkpoints[0], trained.model, out)
    if isinstance(trained.model, peft.PeftModel):
        loaded = peft.AutoPeftModelForSequenceClassification.from_pretrained(out, num_labels=3)
    else:
        loaded = type(trained.model).from_pretrained(out)
    assert_same({key: loaded.state_dict()[key] for key in state}, state)
    assert hf.AutoTokenizer.from_pretrained(out).tokenize("good film") == ["good", "film"]
    assert not (out / "optimizer.pt").exists()


def test_a_listed_weight_file_stands_for_its_folder(trained):
    run = open_run([next(trained.folder.glob(f"checkpoint-{step}/*.safetensors")) for step in (4, 12)])
    assert run.checkpoints == open_run(trained.folder).checkpoints[::2]


def test_shards_of_a_model_from_outside_transformers(tmp_path):
    state = network().state_dict()
    (tmp_path / "checkpoint-1").mkdir()
    huggingface_hub.save_torch_state_dict(state, tmp_path / "checkpoint-1", max_shard_size=200)
    run = open_run(tmp_path)
    assert_same(run.read(run.checkpoints[0], network(1)), state)
    write_checkpoint(run, halved(state), run.checkpoints[0], network(), tmp_path / "mean")
    huggingface_hub.load_torch_model(loaded := network(1), tmp_path / "mean", strict=True)
    assert_same(loaded.state_dict(), halved(state))


def test_a_trainer_that_is_still_writing_and_deleting(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    (folder / "checkpoint-16").mkdir()
    (folder / "checkpoint-12" / "trainer_state.json").write_text('{"global_st')
    run = open_run(folder)
    assert (steps(run), scores(run)[1]) == ([4, 8, 12], trained.metrics[8]["eval_margin"])
    assert "still be being written" in reasons(run)["checkpoint-16"]
    shutil.rmtree(folder / "checkpoint-4")
    with pytest.raises(CheckpointError, match="does not exist"):
        run.read(run.checkpoints[0], trained.model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2, n_positions=8)),
        lambda: hf.MixtralForCausalLM(hf.MixtralConfig(vocab_size=9, num_key_value_heads=2, **SMALL)),
    ],
    ids=["tied", "fused-experts"],
)
def test_shards_are_read_and_written(tmp_path, make):
    model = make()
    model.save_pretrained(tmp_path / "checkpoint-5", max_shard_size="2KB")
    run = open_run(tmp_path)
    built = run.model(None).model
    assert_same(run.read(run.checkpoints[0], built), model.state_dict())

    write_checkpoint(run, halved(model.state_dict()), run.checkpoints[0], built, tmp_path / "mean")
    assert_same(type(model).from_pretrained(tmp_path / "mean").state_dict(), halved(model.state_dict()))

    next((tmp_path / "checkpoint-5").glob("model-00002-*")).unlink()
    with pytest.raises(CheckpointError, match=r"model-00002.*does not exist"):
        run.read(run.checkpoints[0], built)


def test_a_model_with_a_compiled_part_is_read_and_written(tmp_path):
    model = hf.BertForSequenceClassification(bert_config(num_labels=3))
    model.save_pretrained(tmp_path / "checkpoint-1")
    plain = snapshot(model)
    model.bert.encoder = torch.compile(model.bert.encoder, backend="eager")
    run = open_run(tmp_path)
    assert_same(run.read(run.checkpoints[0], model), model.state_dict())
    write_checkpoint(run, halved(model.state_dict()), run.checkpoints[0], model, tmp_path / "half")
    assert_same(type(model).from_pretrained(tmp_path / "half").state_dict(), halved(plain))

    model.classifier = torch.nn.Linear(8, 5)
    with pytest.raises(CoherenceError, match=r"Another shape: classifier\.weight"):
        open_run([tmp_path / "half"]).read(run.checkpoints[0], model)


def test_another_architecture_is_a_mismatch(tmp_path):
    hf.BertForSequenceClassification(bert_config(num_labels=3)).save_pretrained(tmp_path / "checkpoint-1")
    run = open_run(tmp_path)
    with pytest.raises(CoherenceError, match=r"classifier\.weight \(saved \[3, 8\], model \[2, 8\]\)"):
        run.read(run.checkpoints[0], hf.BertForSequenceClassification(bert_config()))
    with pytest.raises(CoherenceError, match=r"Missing from the checkpoint: cls\.predictions"):
        run.read(run.checkpoints[0], hf.BertForMaskedLM(bert_config()))


@pytest.mark.parametrize("name", ["CustomModel", "pipeline"])
def test_a_config_cannot_name_code_to_run(tmp_path, name):
    hf.BertModel(bert_config()).save_pretrained(folder := tmp_path / "checkpoint-1")
    config = {"architectures": [name], "auto_map": {"AutoModel": f"custom.{name}"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CoherenceError, match=r"not part of transformers.*--model FILE\.py:factory"):
        open_run(tmp_path).model(None)


def test_an_adapter_with_added_tokens(tmp_path):
    hf.BertForMaskedLM(bert_config()).save_pretrained(tmp_path / "base")
    base = hf.BertForMaskedLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(12, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, use_dora=True, init_lora_weights=False))
    model.save_pretrained(tmp_path / "run" / "checkpoint-1", save_embedding_layers=True)
    run = open_run(tmp_path / "run")
    built = run.model(None).model
    built.load_state_dict(run.read(run.checkpoints[0], built), strict=False)
    assert_same(built.state_dict(), model.state_dict())
    with pytest.raises(CoherenceError, match="PEFT adapters, but the model has none"):
        run.read(run.checkpoints[0], hf.BertForMaskedLM(bert_config()))


def test_an_adapter_whose_base_lacks_untrained_weights_is_refused(tmp_path):
    hf.BertForMaskedLM(bert_config()).save_pretrained(tmp_path / "base")  # it has no pooler
    base = hf.BertForSequenceClassification.from_pretrained(tmp_path / "base")
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained(tmp_path / "run" / "1")
    with pytest.raises(CoherenceError, match=r"nor the adapter holds bert\.pooler"):
        open_run(tmp_path / "run").model(None)


def test_a_speech_model_may_lack_its_training_mask(tmp_path):
    convolutions = {
        "conv_dim": [4],
        "conv_kernel": [4],
        "conv_stride": [2],
        "num_conv_pos_embedding_groups": 2,
    }
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SMALL, **convolutions))
    state = snapshot(model)
    mask = state.pop("wav2vec2.masked_spec_embed")
    model.save_pretrained(tmp_path, state_dict=dict(state))
    run = open_run([tmp_path])
    assert_same(run.read(run.checkpoints[0], model), state | {"wav2vec2.masked_spec_embed": 0 * mask})
