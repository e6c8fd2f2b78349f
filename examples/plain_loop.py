"""Pick a checkpoint from inside your own loop. Needs the `demo` extra, for scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import neural_coherence as nc

torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
images = pixels.float() / 16
train, validation = slice(0, 1400), slice(1400, 1700)
target = images[1700:1705] + 0.3 * torch.randn(5, 64)  # five unlabeled images from a noisy scanner

model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
recorder = nc.Recorder(model, source=images[validation], target=target, folder="runs/plain", patience="auto")

for epoch in range(1, 41):
    for rows in torch.randperm(train.stop).split(64):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    accuracy = (model(images[validation]).argmax(1) == labels[validation]).float().mean()
    recorder.record(epoch, accuracy)
    if recorder.should_stop:
        break

print(recorder.choice)
recorder.restore()
torch.save(model.state_dict(), "runs/plain/best.pt")
