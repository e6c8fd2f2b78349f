"""A recorder reads a model's outputs as its task's."""

import pytest
import torch
import transformers
from tasks.models import TEXTS, gpt, mlp, tokenizer
from training.recordings import record

import neural_coherence as nc
from neural_coherence.integrations.transformers import CoherenceCallback

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")

ROWS = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))


def recorder_of(model, **options):
    return nc.Recorder(model, source=ROWS, target=ROWS[:5] + 1, **options)


@pytest.mark.parametrize(
    ("width", "metric", "task"), [(3, "val_rmse", "regression"), (1, "val_auc", "binary")]
)
def test_the_first_metrics_settle_the_task_and_a_resume_keeps_it(width, metric, task):
    recorder = recorder_of(model := mlp(width))
    record(recorder, model, [{metric: 0.7}, {metric: 0.6}])
    resumed = recorder_of(model)
    resumed.load_state_dict(recorder.state_dict())
    record(resumed, model, [{metric: 0.8}], start=3)
    assert recorder.trajectories.header.task == resumed.trajectories.header.task == task
    assert len(resumed.trajectories.target_domain.logits) == 3


def test_a_resume_as_another_task_is_refused():
    recorder = recorder_of(model := mlp(3), task="multi-label")
    record(recorder, model, [0.5])
    with pytest.raises(nc.CoherenceError, match="task='multi-label'"):
        recorder_of(model).load_state_dict(recorder.state_dict())


def test_a_trainer_ends_with_the_language_model_of_the_lowest_target_loss(tmp_path):
    model, words, target = gpt(), tokenizer(), ["x w v u t s r q p", "a b c x w v"]
    texts = [dict(words(text)) for text in TEXTS]
    settings = {"eval_strategy": "epoch", "save_strategy": "no", "learning_rate": 0.1, "use_cpu": True}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(tmp_path, num_train_epochs=5, disable_tqdm=True, **settings),
        transformers.DataCollatorForLanguageModeling(words, mlm=False),
        train_dataset=texts,
        eval_dataset=texts,
        processing_class=words,
    )
    trainer.add_callback(coherence := CoherenceCallback(trainer, target=target, restore=True))
    trainer.train()
    choice, batch = coherence.choice, words(target, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    assert choice.index != choice.run.source_best
    assert model.eval()(**batch, labels=labels).loss.item() == pytest.approx(-choice.scores.max(), 1e-4)
