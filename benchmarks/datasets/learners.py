"""Two few-shot learners on the 4-layer ConvNet of Vinyals et al. (2016).

Tasks are [task, 1 + queries, way, 3, 28, 28], as `tasks.draw` gives them.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from .tasks import WAYS

FILTERS = 32


class Norm(nn.BatchNorm2d):
    by_task = False  # use the batch's statistics in any mode, and leave the running ones alone

    def forward(self, x: Tensor) -> Tensor:
        if not self.by_task:
            return super().forward(x)
        # Under vmap, torch's second derivative is wrong if batch_norm applies the weight itself.
        normal = nn.functional.batch_norm(x, None, None, training=True)
        return torch.addcmul(self.bias[:, None, None], self.weight[:, None, None], normal)


class ConvNet(nn.Sequential):
    """Strides halve the image, instead of pooling, as in Finn et al.'s (2017) network for Omniglot."""

    def __init__(self, filters: int = FILTERS) -> None:
        def block(channels: int) -> nn.Module:
            convolution = nn.Conv2d(channels, filters, 3, stride=2, padding=1, bias=False)
            return nn.Sequential(OrderedDict(conv=convolution, norm=Norm(filters), relu=nn.ReLU()))

        super().__init__(OrderedDict({f"block{i}": block(filters if i else 3) for i in range(4)}))
        self.flatten = nn.Flatten()

    def solve(self, tasks: Tensor) -> Tensor:
        """The queries' logits, [task, query, way, way], after learning from each task's support set."""
        raise NotImplementedError

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Take the statistics that eval mode normalises with from these images."""
        for norm in self._norms():
            norm.momentum = 1.0
        self.train()(images)

    def _norms(self) -> list[Norm]:
        return [module for module in self.modules() if isinstance(module, Norm)]


class Prototypes(ConvNet):
    """Prototypical networks (Snell et al. 2017): a query takes the class of the nearest support image."""

    def solve(self, tasks: Tensor) -> Tensor:
        images = tasks.flatten(0, 2).contiguous(memory_format=torch.channels_last)
        features = self(images).unflatten(0, tasks.shape[:3])
        support, queries = features[:, :1, None], features[:, 1:, :, None]
        return -(queries - support).square().sum(-1) / features.shape[-1] ** 0.5


class Maml(ConvNet):
    """MAML (Finn et al. 2017), vectorised over tasks.

    As in the original, a task is normalised with its own batch statistics, in training and in testing.
    """

    inner_rate = 0.4
    training_steps, testing_steps = 1, 3

    def __init__(self, filters: int = FILTERS, first_order: bool = False) -> None:
        super().__init__(filters)
        self.head = nn.Linear(4 * filters, WAYS)
        # No class has a meaning before the support set gives it one.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.first_order = first_order

    def solve(self, tasks: Tensor) -> Tensor:
        steps = self.training_steps if self.training else self.testing_steps

        def support_loss(weights: dict[str, Tensor], support: Tensor) -> Tensor:
            return -functional_call(self, weights, support).log_softmax(1).diagonal().mean()

        def solve_one(task: Tensor) -> Tensor:
            weights = dict(self.named_parameters())
            for _ in range(steps):
                with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
                    slopes = grad(support_loss)(weights, task[0])
                weights = {name: weights[name] - self.inner_rate * slopes[name] for name in weights}
            return functional_call(self, weights, task[1:].flatten(0, 1)).unflatten(0, (-1, WAYS))

        with self._batch_statistics():
            return vmap(solve_one)(tasks)

    @contextmanager
    def _batch_statistics(self) -> Iterator[None]:
        norms = self._norms()
        for norm in norms:
            norm.by_task = True
        try:
            yield
        finally:
            for norm in norms:
                norm.by_task = False


def build(learner: str, seed: int) -> ConvNet:
    torch.manual_seed(seed)
    return LEARNERS[learner]()


LEARNERS = {
    "maml": Maml,
    "first-order-maml": lambda: Maml(first_order=True),
    "prototypes": Prototypes,
}
