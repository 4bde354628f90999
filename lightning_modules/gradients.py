"""Sums of gradients over a set of rows, shared out among the ranks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F
from torch.nn.utils import get_total_norm

from ..datamodules import Batch, DataModule, Loader
from ..networks import evaluating
from ..networks.running import device_of, forward
from .learner import Learner


def own_batches(module: Learner, loader: Loader) -> Iterator[Batch]:
    return islice(loader, module.global_rank, None, module.trainer.world_size)


def add_across_ranks(module: Learner, totals: Iterable[Tensor]) -> None:
    for total in totals if module.trainer.world_size > 1 else ():
        dist.all_reduce(total)


def summed_gradients(
    module: Learner, loader: Loader, each: Callable[[Tensor], Tensor] = lambda gradient: gradient
) -> dict[str, Tensor]:
    """Σ over batches of `each` of the gradient of the batch-mean cross-entropy, in eval mode."""
    parameters = module.trainable()
    totals = {name: p.new_zeros(p.shape) for name, p in parameters.items()}
    with evaluating(module.network), torch.enable_grad():
        for batch in own_batches(module, loader):
            loss = F.cross_entropy(forward(module.network, batch.x), batch.y)
            gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
            for total, gradient in zip(totals.values(), gradients, strict=True):
                total += each(gradient)
    add_across_ranks(module, totals.values())
    return totals


def gradient_norm(network: nn.Module, data: DataModule, rows: np.ndarray) -> float:
    """Of the mean cross-entropy on these rows, in eval mode."""
    x, y = data.batch(torch.from_numpy(rows), device_of(network))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    with evaluating(network), torch.enable_grad():
        loss = F.cross_entropy(forward(network, x), y)
        return float(get_total_norm(torch.autograd.grad(loss, weights, materialize_grads=True)))
