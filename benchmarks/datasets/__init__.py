"""Which dataset to pre-train on: few-shot learners, and the paper's Table 3 with Fig. 5 and 6.

    python -m benchmarks.datasets --help

The learners also serve on their own:

    data = load(Catalog(folder), "omniglot")    # or mini_imagenet, quickdraw, gtsrb, dtd10, cifar10, ...
    model = build("maml", seed=0)               # or "first-order-maml", "prototypes"; an nn.Sequential
    meta_train(model, data.train, 800, seed=0, every=40, callback=lambda step: ...)
    accuracy(model, data.held_out, tasks=200)   # 5-way 1-shot, 0 to 1, on the same tasks every time

`data.train` and `data.held_out` share no class. Each has `images`, [n, 3, 28, 28] in 0..1, and `labels`.
`data.pool` is 100 more images of the held-out classes, which are in no task.

In the callback and after training the model is in eval mode, with its running statistics set from the
training data, so `model(images)` does not depend on the batch. It returns 128 features ("prototypes")
or the unadapted head's 5 logits ("maml"), which mean no class: pass `accuracy` as the source score.
"""

from .learners import build
from .tasks import load
from .training import accuracy, meta_train

__all__ = ["accuracy", "build", "load", "meta_train"]
