"""Train one run, keeping evenly spaced checkpoints."""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from .networks import call
from .plan import Run
from .splits import Part

WARM_UP = 0.05
SCHEDULES = {
    "flat": lambda progress: 1.0,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "step": lambda progress: 0.1 ** ((progress > 0.5) + (progress > 0.8)),
}


def train(run: Run, model: nn.Module, data: Part, folder: Path) -> None:
    optimiser = _optimiser(run, model)
    schedule = SCHEDULES[run.schedule]
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (WARM_UP * run.steps)) * schedule(step / run.steps)
    )
    torch.manual_seed(run.seed)
    epochs = math.ceil(run.steps * run.batch / len(data))
    batches = torch.cat([torch.randperm(len(data)) for _ in range(epochs)]).split(run.batch)
    model.train()
    for step, rows in enumerate(batches[: run.steps], start=1):
        batch = data[rows]
        is_image = not run.is_text and batch.inputs.dim() == 4
        inputs = _shifted(batch.inputs) if is_image else batch.inputs
        nn.functional.cross_entropy(call(model, inputs), batch.labels).backward()
        optimiser.step()
        optimiser.zero_grad()
        scheduler.step()
        if step % (run.steps // run.checkpoints) == 0:
            save(model, folder, step)


def save(model: nn.Module, folder: Path, step: int) -> None:
    weights = {key: value.contiguous() for key, value in model.state_dict().items()}
    save_file(weights, folder / f"step-{step:06}.safetensors")


def _optimiser(run: Run, model: nn.Module) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if run.optimiser == "sgd":
        return torch.optim.SGD(trained, run.rate, momentum=0.9, weight_decay=5e-4, foreach=True)
    return torch.optim.AdamW(trained, run.rate, weight_decay=0.05, fused=True)


def _shifted(images: torch.Tensor) -> torch.Tensor:
    """Move the batch by up to an eighth of its side. No flips: some sources are digits."""
    side = images.shape[-1]
    top, left = torch.randint(side // 4 + 1, (2,)).tolist()
    padded = nn.functional.pad(images, [side // 8] * 4, mode="replicate")
    return padded[..., top : top + side, left : left + side].contiguous(memory_format=torch.channels_last)
