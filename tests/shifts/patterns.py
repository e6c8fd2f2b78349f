"""A task that a small network learns in a second, and a shift that hurts it."""

import copy
from functools import cache

import torch
from torch import nn

CLASSES = 6
NORMS = {
    "batch": nn.BatchNorm2d,
    "batch without weights": lambda width: nn.BatchNorm2d(width, affine=False),
    "group": lambda width: nn.GroupNorm(2, width),
    "none": nn.Identity,
}


def images(count, seed, labels=None):
    """Stripes whose direction and width tell the class, in random colours."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=generator) if labels is None else labels
    y, x = torch.meshgrid(torch.arange(12.0), torch.arange(12.0), indexing="ij")
    angle, speed = (labels % 3 * torch.pi / 3).view(-1, 1, 1), (0.9 + labels // 3 * 0.7).view(-1, 1, 1)
    phase, colour = (
        6 * torch.rand(count, 1, 1, generator=generator),
        torch.rand(count, 3, 1, 1, generator=generator),
    )
    stripes = torch.sin(speed * (x * angle.cos() + y * angle.sin()) + phase)[:, None]
    return stripes * (0.6 + 0.4 * colour) + 0.7 * torch.randn(count, 3, 12, 12, generator=generator), labels


def hazy(inputs):
    return 0.25 * inputs + 0.8


def network(norm="batch"):
    def block(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 1, 1), NORMS[norm](outputs), nn.ReLU())

    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(
        block(3, 8), nn.AvgPool2d(2), block(8, 16), block(16, 16), *pooled, nn.Linear(16, CLASSES)
    )


def fit(model, inputs, labels, epochs=6, rate=1e-2, after_epoch=lambda epoch: None):
    optimiser = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], rate)
    for epoch in range(1, epochs + 1):
        model.train()
        for rows in torch.arange(len(labels)).split(64):
            optimiser.zero_grad()
            batch = {k: v[rows] for k, v in inputs.items()} if isinstance(inputs, dict) else inputs[rows]
            nn.functional.cross_entropy(logits(model, batch), labels[rows]).backward()
            optimiser.step()
        model.eval()
        after_epoch(epoch)
    return model


def logits(model, inputs):
    returned = model(**inputs) if isinstance(inputs, dict) else model(inputs)
    return returned["logits"] if isinstance(returned, dict) else returned


@torch.no_grad()
def accuracy(model, inputs, labels):
    return (logits(model.eval(), inputs).argmax(1) == labels).float().mean().item()


@cache
def _history(norm):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, states = network(norm), []
        fit(model, *images(768, 0), 8, after_epoch=lambda _: states.append(copy.deepcopy(model.state_dict())))
    return states


def trained(norm="batch", epoch=8):
    model = network(norm).eval()
    model.load_state_dict(_history(norm)[epoch - 1])
    return model


def saved_run(folder, epochs=range(3, 9)):
    """With each checkpoint's validation accuracy in it."""
    folder.mkdir()
    for epoch in epochs:
        model = trained(epoch=epoch)
        saved = {"state_dict": model.state_dict(), "epoch": epoch, "val_acc": accuracy(model, *SOURCE)}
        torch.save(saved, folder / f"epoch-{epoch}.pt")
    return folder


SOURCE = images(256, 1)
UNSEEN = images(400, 2)
FIVE = hazy(images(5, 3)[0])
