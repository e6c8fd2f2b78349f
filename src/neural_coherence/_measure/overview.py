"""What a sweep would work with, found without sweeping."""

from dataclasses import asdict
from typing import Any

from PIL import Image
from torch import nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._measure.models import meter_for, model_for
from neural_coherence._measure.sweep import shortage
from neural_coherence._readers.runs import Run
from neural_coherence._trajectories import TARGET


def overview(run: Run, model: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Plain values. What would stop the sweep is listed under `problems`, beside all that was found."""
    found: dict[str, Any] = {
        "trainer": run.trainer,
        "weights": run.weights,
        "metric": run.metric,
        "higher_is_better": run.higher_is_better,
        "checkpoints": [{"step": one.step, "score": one.score, "path": one.path} for one in run.checkpoints],
        "skipped": [asdict(one) for one in run.skipped],
        "notes": list(run.notes),
        "model": None,
        "layers": None,
        "problems": list(filter(None, [shortage(len(run.checkpoints), run, ())])),
    }
    try:
        built = model_for(run, model)
        found["model"] = built.description
        try:
            run.read(run.checkpoints[-1], built.model)
        except CheckpointError as error:
            found["problems"].append(f"{run.checkpoints[-1].path}: {error}")
        source = options["source"] or _placeholders(built.model)
        if not source:
            found["notes"].append("Pass --source to see the layers and the preprocessing.")
            return found
        meter = meter_for(
            run, built, options | {"source": source, "targets": options["targets"] or {TARGET: source}}
        )
        found["layers"] = list(meter.layers)
        found["notes"] += meter.header().notes
    except CoherenceError as error:
        found["problems"].append(str(error))
    return found


def _placeholders(model: nn.Module) -> list[object]:
    """Stand-ins for examples, where the model says what it takes."""
    takes = getattr(model, "main_input_name", "pixel_values" if hasattr(model, "pretrained_cfg") else None)
    if takes == "pixel_values":
        return [Image.new("RGB", (256, 256), colour) for colour in ("white", "grey")]
    return ["A first sentence to look at", "And another"] if takes == "input_ids" else []
