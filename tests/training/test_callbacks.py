"""What is particular to each trainer."""

import csv
import json
import runpy
import sys
from pathlib import Path

import peft
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects
from lightning.pytorch.callbacks import EMAWeightAveraging
from safetensors.torch import load_file
from training.trainings import (
    BEST_STEP,
    INPUTS,
    SCORES,
    TARGET,
    TARGET_TEXTS,
    TEXTS,
    Module,
    assert_same_run,
    assert_same_weights,
    bert,
    kept_steps,
    weights_of,
    with_lightning,
    with_transformers,
)

import neural_coherence as nc

BY_SCORE = {"method": "source-val", "restore": True}
ROOT = Path(__file__).parents[2]


def test_lightning_logs_beside_its_metrics_and_a_sweep_agrees(tmp_path):
    trained = with_lightning(tmp_path, {"method": "source-val"})
    with (tmp_path / "version_0" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    picks = {row["step"]: int(row["coherence/pick"]) for row in rows if row["coherence/pick"]}
    assert list(picks) == [row["step"] for row in rows if row["val_acc"]]
    assert list(picks.values()) == [2, 4, 4, 4, 4, 4]
    swept = nc.measure(Module(), tmp_path, source=INPUTS, target=TARGET, source_score=SCORES)
    assert_same_run(swept, trained.recorder.trajectories)


def test_lightning_records_and_restores_the_averaged_weights(tmp_path):
    trained = with_lightning(tmp_path, BY_SCORE, callbacks=[EMAWeightAveraging(decay=0.5)])
    averaged = trained.seen[BEST_STEP]
    assert_same_weights(load_file(trained.recorder.choice.path), averaged)
    assert_same_weights(weights_of(trained.model), averaged)
    trained.trainer.save_checkpoint(tmp_path / "best.ckpt")
    assert_same_weights(torch.load(tmp_path / "best.ckpt")["state_dict"], averaged)
    bare = with_lightning(tmp_path / "bare", None, callbacks=[EMAWeightAveraging(decay=0.5)])
    assert_same_weights(trained.seen, bare.seen)


@pytest.mark.parametrize(
    ("loop", "precision"),
    [
        (with_lightning, {"precision": "bf16-mixed"}),
        (with_lightning, {"precision": "bf16-true"}),
        (with_transformers, {"bf16": True}),
    ],
)
def test_low_precision_training_is_bit_identical(loop, precision, tmp_path):
    recorded = loop(tmp_path / "recorded", BY_SCORE, **precision)
    assert_same_weights(recorded.seen, loop(tmp_path / "bare", None, **precision).seen)
    assert_same_weights(weights_of(recorded.model), recorded.seen[BEST_STEP])


def test_lightning_goes_on_in_a_second_fit_and_ignores_a_validation_outside(tmp_path):
    trained = with_lightning(tmp_path, {}, max_epochs=2)
    trainer, loaders = trained.trainer, (trained.trainer.train_dataloader, trained.trainer.val_dataloaders)
    trainer.validate(Module(), loaders[1], verbose=False)
    trainer.fit_loop.max_epochs = 3
    trainer.fit(trained.model, *loaders)
    assert trainer.callbacks[0].recorder.trajectories.source_score.tolist() == list(SCORES[:3])


@pytest.mark.parametrize(
    ("loop", "options", "settings", "message"),
    [
        (with_lightning, {"metric": "val_f1"}, {}, "no metric 'val_f1'.*val_loss, val_acc"),
        (with_lightning, {}, {"limit_val_batches": 0}, "this training has none"),
        (with_lightning, {"restore": True, "keep": 0}, {}, "needs kept weights"),
        (with_transformers, {"metric": "f1"}, {"eval_on_start": True}, "no metric 'f1'.*eval_accuracy"),
        (with_transformers, {}, {"eval_strategy": "no"}, "Set eval_strategy"),
    ],
)
def test_a_wrong_setup_fails_before_the_first_step(loop, options, settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(nc.CoherenceError, match=message):
        loop(tmp_path, options, **settings)


def test_transformers_finds_its_own_metric_among_several_sets(tmp_path):
    sets = {"first": TEXTS[:8], "second": TEXTS[8:]}
    best = {"metric_for_best_model": "second_accuracy", "greater_is_better": False}
    trained = with_transformers(tmp_path, BY_SCORE, sets=sets, num_train_epochs=2, **best)
    header = trained.recorder.trajectories.header
    assert (header.metric, header.higher_is_better) == ("eval_second_accuracy", False)
    assert len(trained.recorder.trajectories) == 2


def test_transformers_logs_and_saves_a_pick_that_it_rotated_away(tmp_path):
    trained = with_transformers(tmp_path / "run", BY_SCORE, save_total_limit=1)
    log = trained.trainer.state.log_history
    assert [row["coherence/pick"] for row in log if "coherence/pick" in row] == [2, 4, 4, 4, 4, 4]
    assert not (tmp_path / "run" / f"checkpoint-{BEST_STEP}").exists()
    trained.trainer.save_model(tmp_path / "best")
    trained.trainer.evaluate()  # after training, this is no step of it
    saved = type(trained.model).from_pretrained(tmp_path / "best")
    assert_same_weights(weights_of(saved), trained.seen[BEST_STEP])
    last = load_file(trained.recorder.trajectories.paths[-1])
    assert not torch.equal(last["classifier.bias"], saved.classifier.bias)


def test_transformers_reads_raw_text_with_the_trainers_tokenizer(tmp_path):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{index}": index for index in range(20)}, "w1")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0")
    texts = [" ".join(f"w{index}" for index in one["input_ids"]) for one in TARGET_TEXTS]
    raw = with_transformers(tmp_path / "raw", {"target": texts}, tokenizer=tokenizer, num_train_epochs=2)
    tokenised = with_transformers(tmp_path / "ids", {}, num_train_epochs=2)
    assert_same_run(raw.recorder.trajectories, tokenised.recorder.trajectories)


def test_transformers_may_restore_its_own_callbacks(tmp_path):
    with_transformers(tmp_path, {}, num_train_epochs=2)
    resumed = with_transformers(tmp_path, {}, resume=4, restore_callback_states_from_checkpoint=True)
    assert resumed.recorder.trajectories.steps.tolist() == [2, 4, 6, 8, 10, 12]


def published(root):
    """What the Trainer uploads of its output folder, beside whole checkpoints."""
    files = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
    return list(filter_repo_objects(files, ignore_patterns=["_*", "checkpoint-*"]))


@pytest.mark.parametrize("options", [{}, {"folder": None}])
def test_transformers_publishes_nothing_of_the_target_and_resumes(options, tmp_path):
    with_transformers(tmp_path, options, num_train_epochs=2)
    assert not published(tmp_path)
    state = json.loads((tmp_path / "checkpoint-4" / "trainer_state.json").read_text())
    assert len(state["stateful_callbacks"]["neural_coherence"]["json"]) < 800
    resumed = with_transformers(tmp_path, options, resume=4, num_train_epochs=3)
    assert resumed.recorder.trajectories.steps.tolist() == [2, 4, 6]
    assert bool(kept_steps(resumed.recorder.trajectories)) == (not options)


@pytest.mark.filterwarnings("ignore:.*Another training used")
@pytest.mark.parametrize("reruns", [False, True])
def test_transformers_moves_a_recording_out_of_what_it_publishes(reruns, tmp_path):
    with pytest.warns(RuntimeWarning, match="would publish"):
        old = with_transformers(tmp_path, BY_SCORE | {"folder": tmp_path / "coherence"}, num_train_epochs=3)
    (tmp_path / "coherence" / "notes.txt").write_text("mine")
    if reruns:
        with_transformers(tmp_path, {}, num_train_epochs=1, save_strategy="no")
        (aside,) = tmp_path.glob("_coherence/trajectories-*")
        assert kept_steps(nc.load(aside)) == [2, 4, 6]
    resumed = with_transformers(tmp_path, BY_SCORE, resume=6, num_train_epochs=4)
    assert published(tmp_path) == ["coherence/notes.txt"]
    assert kept_steps(nc.load(tmp_path / "_coherence" / "trajectories.ncoh")) == [2, 4, 6, 8]
    assert_same_weights(weights_of(resumed.model), old.seen[BEST_STEP])


def test_transformers_refuses_a_folder_that_it_is_set_to_publish(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.Trainer, "init_hf_repo", lambda *_, **__: None)
    with pytest.raises(nc.CoherenceError, match="would publish"):
        with_transformers(tmp_path, {"folder": tmp_path / "mine"}, push_to_hub=True, save_strategy="no")


@pytest.mark.parametrize(("metric", "pick"), [("wer", 2), ("f1", 4), ("margin", 4)])
def test_transformers_trusts_a_known_name_over_its_default_direction(metric, pick, tmp_path):
    settings = {"metric": metric, "metric_for_best_model": metric, "num_train_epochs": 2}
    assert with_transformers(tmp_path, BY_SCORE, **settings).recorder.choice.step == pick


@pytest.mark.parametrize(("size", "saved"), [(20, True), (24, True), (24, False)])
def test_a_kept_adapter_holds_the_embeddings_if_they_were_resized(size, saved, tmp_path):
    bert().save_pretrained(tmp_path / "base")

    def base():
        model = type(bert()).from_pretrained(tmp_path / "base") if saved else bert()
        model.resize_token_embeddings(size, mean_resizing=False)
        return model

    model = peft.get_peft_model(base(), peft.LoraConfig(task_type="SEQ_CLS", r=2))
    model.get_input_embeddings().weight.data[20:] = 0.5
    recorder = nc.Recorder(model, source=TEXTS, target=TARGET_TEXTS, folder=tmp_path, method="source-val")
    for step in (1, 2, 2):
        recorder.record(step, step)
    assert recorder.restore() == 2
    kept = load_file(Path(recorder.choice.path) / "adapter_model.safetensors")
    assert any("word_embeddings" in name for name in kept) == (size > 20)
    loaded = peft.PeftModel.from_pretrained(base(), recorder.choice.path)
    assert_same_weights(weights_of(loaded), weights_of(model))


@pytest.mark.parametrize("trains_more", [False, True])
def test_of_a_peft_model_only_the_adapter_is_kept_if_nothing_else_trains(trains_more, tmp_path):
    def adapted():
        return peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=2))

    model = adapted()
    model.bert.pooler.requires_grad_(trains_more)
    trained = with_transformers(tmp_path, BY_SCORE, model=model, save_strategy="no")
    assert_same_weights(weights_of(model), trained.seen[BEST_STEP])
    choice = trained.recorder.choice
    assert Path(choice.path).is_file() == trains_more
    if not trains_more:
        nc.average(choice, tmp_path / "mean", model=adapted(), top=1)
        for folder in (choice.path, tmp_path / "mean"):
            loaded = peft.PeftModel.from_pretrained(bert(), folder)
            assert_same_weights(weights_of(loaded), trained.seen[BEST_STEP])


@pytest.mark.parametrize(
    ("extra", "module"), [("lightning", "lightning.pytorch.callbacks"), ("transformers",) * 2]
)
def test_a_missing_trainer_names_its_extra(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(nc.CoherenceError, match=f'{extra} extra.*pip install .*"{extra}>='):
        runpy.run_path(str(Path(nc.__file__).parent / "integrations" / f"{extra}.py"))


@pytest.mark.parametrize("example", ["plain_loop", "lightning_callback", "transformers_callback"])
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    (result,) = tmp_path.rglob("trajectories.ncoh")
    choice = nc.select_checkpoint(nc.load(result))
    assert choice.path in capsys.readouterr().out
    assert choice.run.source_score.max() > 0.7
    assert list(tmp_path.glob("runs/*/best*"))
