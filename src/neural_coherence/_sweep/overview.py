"""What a sweep would work with, found without sweeping."""

from dataclasses import asdict
from typing import Any

from PIL import Image
from torch import nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._probe.measurement import Measurement
from neural_coherence._results.notes import Kind
from neural_coherence._results.trajectories import TARGET
from neural_coherence._sweep.measure import Sweep, shortage


def overview(sweep: Sweep) -> dict[str, Any]:
    """Plain values. What would stop the sweep is listed under `problems`, beside all that was found."""
    saved = sweep.saved
    found: dict[str, Any] = {
        "trainer": saved.trainer,
        "weights": saved.weights,
        "metric": saved.metric,
        "higher_is_better": saved.higher_is_better,
        "checkpoints": [
            {"step": one.step, "score": one.score, "path": one.path} for one in saved.checkpoints
        ],
        "skipped": [asdict(one) for one in saved.skipped],
        "notes": list(saved.notes),
        "model": None,
        "task": None,
        "layers": None,
        "problems": list(filter(None, [shortage(len(saved.checkpoints), saved, ())])),
    }
    try:
        built = saved.model(sweep.model)
        found["model"] = built.description
        try:
            saved.read(saved.checkpoints[-1], built.model)
        except CheckpointError as error:
            found["problems"].append(f"{saved.checkpoints[-1].path}: {error}")
        source = sweep.source or _placeholders(built.model)
        if not source:
            found["notes"].append("Pass --source to see the layers and the preprocessing.")
            return found
        header = Measurement(
            built, source, sweep.targets or {TARGET: source}, sweep.probing, saved.metric
        ).header()
        found["task"] = header.task
        found["notes"].append(f"The task is {header.task} ({header.task_origin}).")
        found["layers"] = list(header.layers)
        found["notes"] += (note for note in header.notes if note.kind != Kind.MODEL)
    except CoherenceError as error:
        found["problems"].append(str(error))
    return found


def _placeholders(model: nn.Module) -> list[object]:
    """Stand-ins for examples, where the model says what it takes."""
    takes = getattr(model, "main_input_name", "pixel_values" if hasattr(model, "pretrained_cfg") else None)
    if takes == "pixel_values":
        return [Image.new("RGB", (256, 256), colour) for colour in ("white", "grey")]
    return ["A first sentence to look at", "And another"] if takes == "input_ids" else []
