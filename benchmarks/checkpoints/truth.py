"""What a set of weights really scores, in per cent. No selector sees a target's figure."""

import torch
from torch import nn

from .networks import call
from .plan import Target
from .splits import Part, Splits

RIDGE = 1.0  # per feature, on standardised features


class Exam:
    """One target's test set, and for a probe the labelled examples that its new head is fitted on."""

    def __init__(self, splits: Splits, target: Target) -> None:
        self.test = splits.test(target)
        self.fit = splits.probe(target) if target.kind == "probe" else None

    def accuracy(self, model: nn.Module) -> float:
        features, logits = _read(model, self.test)
        if self.fit is not None:
            logits = _linear_probe(_read(model, self.fit)[0], self.fit.labels, features)
        return _accuracy(logits, self.test.labels)


def validate(model: nn.Module, part: Part) -> dict[str, float]:
    logits = _read(model, part)[1]
    loss = nn.functional.cross_entropy(logits, part.labels).item()
    return {"accuracy": _accuracy(logits, part.labels), "loss": loss}


def _accuracy(logits: torch.Tensor, labels: torch.Tensor) -> float:
    return 100 * (logits.argmax(1) == labels).sum().item() / len(labels)


@torch.no_grad()
def _read(model: nn.Module, part: Part, batch: int = 100) -> tuple[torch.Tensor, torch.Tensor]:
    """The head's inputs and outputs."""
    features = []
    head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
    with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        logits = [
            call(model.eval(), part[start : start + batch].inputs) for start in range(0, len(part), batch)
        ]
    return torch.cat(features), torch.cat(logits)


def _linear_probe(fit: torch.Tensor, labels: torch.Tensor, test: torch.Tensor) -> torch.Tensor:
    """Ridge regression on one-hot labels: convex and closed-form, so it adds no noise of its own."""
    mean, deviation = fit.mean(0), fit.std(0) + 1e-3 * fit.std()
    fit, test = (((features - mean) / deviation).double() for features in (fit, test))
    wanted = nn.functional.one_hot(labels).double()
    kernel = fit @ fit.T + RIDGE * fit.shape[1] * torch.eye(len(fit))
    return test @ (fit.T @ torch.linalg.solve(kernel, wanted - wanted.mean(0))) + wanted.mean(0)
