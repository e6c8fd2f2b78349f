"""The source score of a Hugging Face Trainer's run."""

import json
import shutil

import peft
import pytest
import torch
import transformers as hf
from runs.opening import open_run
from runs.small_runs import scores

from neural_coherence._errors import CoherenceError

ROWS = [{"input_ids": [1 + n, 2, 3], "labels": n % 2} for n in range(4)]
LOGGED = {2: 0.2, 4: 0.8, 6: 0.4, 8: 0.6}


def fit(folder, metric="accuracy", evaluation=ROWS, adapter=None, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=8, **sizes))
    if adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(r=1, task_type="SEQ_CLS"), adapter_name=adapter)
    options = {"max_steps": 8, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 4} | options
    arguments = hf.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to=[], **options)
    trainer = hf.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=evaluation)
    trainer.compute_metrics = lambda _: {metric: LOGGED[trainer.state.global_step]}
    trainer.train()


@pytest.mark.parametrize(
    ("metric", "told", "higher"), [("wer", None, False), ("accuracy", False, False), ("neg_loss", None, True)]
)
def test_only_a_chosen_direction_overrules_the_name(tmp_path, metric, told, higher):
    fit(tmp_path, metric, metric_for_best_model=metric, greater_is_better=told)
    run = open_run(tmp_path)
    assert (run.metric, run.higher_is_better) == (f"eval_{metric}", higher)


def test_saves_between_evaluations_are_interpolated_from_the_whole_log(tmp_path):
    fit(tmp_path, save_steps=1)
    assert scores(open_run([tmp_path / f"checkpoint-{n}" for n in (1, 3, 7)])) == pytest.approx(
        [None, 0.5, 0.5]
    )


def test_the_score_is_of_the_monitored_evaluation_set(tmp_path):
    fit(tmp_path, evaluation={"news": ROWS, "web": ROWS}, metric_for_best_model="eval_web_loss")
    assert open_run(tmp_path).metric == "eval_web_accuracy"


def test_a_named_adapter_has_its_log(tmp_path):
    fit(tmp_path, adapter="mine")
    for run in (tmp_path, sorted(tmp_path.glob("checkpoint-*"))):
        assert scores(open_run(run)) == [0.8, 0.6]


def test_a_checkpoints_own_score_beats_a_leftover_of_another_run(tmp_path):
    fit(tmp_path)
    state = shutil.copytree(tmp_path / "checkpoint-8", tmp_path / "checkpoint-12") / "trainer_state.json"
    history = [{"step": step, "eval_accuracy": 0.1} for step in (4, 8, 12)]
    state.write_text(json.dumps({"global_step": 12, "log_history": history}))
    assert scores(open_run(tmp_path)) == [0.8, 0.6, 0.1]


def test_a_log_that_is_unreadable_everywhere_is_an_error(tmp_path):
    fit(tmp_path)
    for state in tmp_path.rglob("trainer_state.json"):
        state.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(CoherenceError, match=r"checkpoint-8.trainer_state\.json"):
        open_run(tmp_path)
    assert scores(open_run(tmp_path, scores=[1, 2])) == [1, 2]
    assert scores(open_run(tmp_path, read_log=False)) == [None, None]
