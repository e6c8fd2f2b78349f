"""Recordings made without a training, and what they leave in a folder."""

from contextlib import closing
from dataclasses import replace

import torch
from training.trainings import INPUTS, TARGET, weights_of

import neural_coherence as nc
from neural_coherence._results.store import Store, opened


def recorder_of(model, **options):
    return nc.Recorder(model, **{"source": INPUTS, "target": TARGET, "method": "source-val"} | options)


def record(recorder, model, scores, start=1):
    """Moves the weights before each step, and returns them by step."""
    seen = {}
    for step, score in enumerate(scores, start):
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        recorder.record(step, score)
        seen[step] = weights_of(model)
    return seen


def weight_files(folder):
    return sorted(folder.glob(".weights-*/*"))


def without_the_trainings_name(result):
    """As version 0.1 wrote it."""
    with opened(result) as (header, stream, _):
        entries = list(stream)
    result.unlink()
    with closing(Store(result)) as store:
        store.write(header, [replace(one, key=one.key.partition("@")[0]) for one in entries])
