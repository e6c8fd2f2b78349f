"""One tiny training for each kind of loop, with the same options, to run here or in another process."""

import multiprocessing
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import lightning
import numpy as np
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neural_coherence as nc
from neural_coherence.integrations import lightning as for_lightning
from neural_coherence.integrations import transformers as for_transformers

EPOCHS, STEPS_AN_EPOCH = 6, 2
# Validation reports these, so that the pick of source-val is known whatever the network learns.
SCORES = (0.5, 0.75, 0.625, 0.5, 0.25, 0.125)
BEST_STEP = 2 * STEPS_AN_EPOCH
TIMEOUT = 240

_generator = torch.Generator().manual_seed(0)
INPUTS, LABELS = torch.randn(16, 6, generator=_generator), torch.arange(16) % 3
TARGET = 1 + torch.randn(5, 6, generator=_generator)
TEXTS = [
    {"input_ids": torch.randint(1, 20, (6,), generator=_generator).tolist(), "labels": row % 3}
    for row in range(16)
]
TARGET_TEXTS = [{"input_ids": [3, 4, 5, 6, 7, 8][: 2 + row]} for row in range(5)]


def network():
    torch.manual_seed(0)
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)
    return nn.Sequential(*layers)


def bert():
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, max_position_embeddings=8, num_labels=3, **shape)
    return transformers.BertForSequenceClassification(config)


def weights_of(model):
    state = model.state_dict().items()
    return {key: (x.full_tensor() if hasattr(x, "full_tensor") else x).clone() for key, x in state}


def assert_same_weights(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def assert_same_run(one, other):
    assert (one.steps.tolist(), one.layers) == (other.steps.tolist(), other.layers)
    for part in ("source", "target", "source_score"):
        np.testing.assert_array_equal(getattr(one, part), getattr(other, part))


def kept_steps(run):
    assert all(Path(path).exists() for path in run.paths if path)
    return [int(step) for step, path in zip(run.steps, run.paths, strict=True) if path]


def _validated(seen, step, model, kill_at):
    """NoteLog the weights that validation saw, and returns its score."""
    if step == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    seen[step] = weights_of(model)
    return SCORES[step // STEPS_AN_EPOCH - 1]


def plain(root, options, *, resume=None, kill_at=None, wrap=lambda model: model, rows=slice(None)):
    """`options` are the Recorder's; None trains without one."""
    model, seen, recorder = network(), {}, None
    wrapped = wrap(model)
    if options is not None:
        options = {"source": INPUTS, "target": TARGET, "folder": root / "coherence"} | options
        restores, recorder = options.pop("restore", False), nc.Recorder(wrapped, **options)
    optimiser = torch.optim.AdamW(model.parameters(), 0.05)
    if resume:
        saved = torch.load(root / f"{resume}.pt")
        for name, part in {"model": model, "optimiser": optimiser, "recorder": recorder}.items():
            part.load_state_dict(saved[name])
        torch.set_rng_state(saved["random"])
    step = resume or 0
    while step < EPOCHS * STEPS_AN_EPOCH and not (recorder and recorder.should_stop):
        data = TensorDataset(INPUTS[rows], LABELS[rows])
        for inputs, labels in DataLoader(data, len(data) // STEPS_AN_EPOCH, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(wrapped(inputs), labels).backward()
            optimiser.step()
            step += 1
        score = _validated(seen, step, model, kill_at)
        if recorder:
            recorder.record(step, score)
        if kill_at:
            parts = {"model": model, "optimiser": optimiser, "recorder": recorder}
            saved = {name: part.state_dict() for name, part in parts.items()}
            torch.save(saved | {"random": torch.get_rng_state()}, root / f"{step}.pt")
    if recorder and restores:
        recorder.restore()
    return SimpleNamespace(model=model, seen=seen, recorder=recorder)


class Module(lightning.LightningModule):
    """It has no forward."""

    def __init__(self, kill_at=None, resumable=False):
        super().__init__()
        self.network, self.seen, self.kill_at, self.resumable = network(), {}, kill_at, resumable

    def on_train_batch_start(self, *_):
        if self.resumable:  # Lightning's checkpoints do not hold the generators
            torch.manual_seed(self.global_step)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", nn.functional.cross_entropy(self.network(batch[0]), batch[1]), sync_dist=True)
        self.log("val_acc", _validated(self.seen, self.global_step, self, self.kill_at), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)


def with_lightning(root, options, *, resume=None, kill_at=None, module=None, callbacks=(), **settings):
    module = module or Module(kill_at, resumable=bool(resume or kill_at))
    ours = [] if options is None else [for_lightning.CoherenceCallback(**{"target": TARGET} | options)]
    saver = lightning.pytorch.callbacks.ModelCheckpoint(root, "{step}", save_top_k=-1)
    defaults = {
        "max_epochs": EPOCHS,
        "accelerator": "cpu",
        "logger": lightning.pytorch.loggers.CSVLogger(root, name=""),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(callbacks=[*callbacks, *ours, saver], **defaults | settings)
    data, batch = TensorDataset(INPUTS, LABELS), len(INPUTS) // STEPS_AN_EPOCH // trainer.world_size
    loaders = DataLoader(data, batch, shuffle=not module.resumable), DataLoader(data, len(data))
    trainer.fit(module, *loaders, ckpt_path=resume and root / f"step={resume}.ckpt")
    recorder = ours[0].recorder if ours else None
    return SimpleNamespace(model=module, seen=module.seen, recorder=recorder, trainer=trainer)


def with_transformers(
    root,
    options,
    *,
    resume=None,
    kill_at=None,
    model=None,
    sets=TEXTS,
    tokenizer=None,
    metric="accuracy",
    **settings,
):
    model, seen = model or bert(), {}
    defaults = {
        "num_train_epochs": EPOCHS,
        "per_device_train_batch_size": len(TEXTS) // STEPS_AN_EPOCH // int(os.getenv("WORLD_SIZE", "1")),
        "learning_rate": 0.05,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(str(root), **defaults | settings),
        train_dataset=TEXTS,
        eval_dataset=sets,
        processing_class=tokenizer,
        compute_metrics=lambda _: {metric: _validated(seen, trainer.state.global_step, model, kill_at)},
    )
    if options is not None:
        ours = for_transformers.CoherenceCallback(trainer, **{"target": TARGET_TEXTS} | options)
        trainer.add_callback(ours)
    trainer.train(resume and str(root / f"checkpoint-{resume}"))
    recorder = None if options is None else ours.recorder
    return SimpleNamespace(model=model, seen=seen, recorder=recorder, trainer=trainer)


LOOPS = (plain, with_lightning, with_transformers)


def in_processes(*calls):
    """Runs each call in a process of its own, all at once, and returns their exit codes."""
    # They are forked from one fresh server, so that the trainers are imported once for all of them.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["lightning", "transformers.trainer", "transformers.models.bert.modeling_bert"]
    )
    processes = [context.Process(target=_call, args=(call, torch.get_num_threads())) for call in calls]
    deadline = time.monotonic() + TIMEOUT
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        assert not any(process.is_alive() for process in processes), "a process hangs"
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()


def _call(call, threads):
    torch.set_num_threads(threads)  # the same sums in the same order as in the test's own process
    call()
