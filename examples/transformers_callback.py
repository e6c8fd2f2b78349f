"""Pick a checkpoint from inside the Hugging Face Trainer. Needs accelerate, and the `transformers` and
`demo` extras."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import StackDataset
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

from neural_coherence.integrations.transformers import CoherenceCallback


def accuracy(evaluation):
    return {"accuracy": (evaluation.predictions.argmax(1) == evaluation.label_ids).mean()}


torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
images = pixels.float().view(-1, 1, 8, 8) / 16
target = images[1700:1705] + 0.3 * torch.randn(5, 1, 8, 8)  # five unlabeled images from a noisy scanner

shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = ViTForImageClassification(
    ViTConfig(image_size=8, patch_size=4, num_channels=1, num_labels=10, **shape)
)
trainer = Trainer(
    model,
    TrainingArguments(
        "runs/transformers",
        num_train_epochs=8,
        learning_rate=5e-3,
        per_device_train_batch_size=64,
        per_device_eval_batch_size=300,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,  # the pick outlives the trainer's own checkpoints
    ),
    train_dataset=StackDataset(pixel_values=images[:1400], labels=labels[:1400]),
    eval_dataset=StackDataset(pixel_values=images[1400:1700], labels=labels[1400:1700]),
    compute_metrics=accuracy,
)
coherence = CoherenceCallback(trainer, target={"pixel_values": target}, restore=True)
trainer.add_callback(coherence)
trainer.train()

print(coherence.choice)
trainer.save_model("runs/transformers/best")
