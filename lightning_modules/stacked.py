"""Train several small networks as one stack."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..datamodules import Batch, Pass, Split
from ..networks.prefix import sharing
from ..networks.running import set_task, task_of
from ..networks.stacking import Stack
from ..store.hashing import derive_seed
from .classifier import Classifier


class StackedClassifier(Classifier):
    """Each member gets the batches, dropout and updates that a `Classifier` would give it.

    The data must not augment, since that would draw from one stream for all.

    Args:
        jobs: Each member's training rows, equally many, and its seed.
    """

    network: Stack = field(kw_only=False, compare=False)
    jobs: list[tuple[np.ndarray, int]] = field(compare=False)

    repeatable_step = True

    def take_over(self) -> None:
        set_task(self.network, task_of(self.network.joined))

    def share_prefix(self, network: nn.Module) -> None:
        rows = self.jobs[0][0][:2]
        example = partial(self.data.inputs, np.resize(rows, 2 * len(self.jobs)), self.device)
        self._prefixes.enter_context(sharing(network, example))

    def passes(self, rows: Split) -> list[Pass]:
        orders = []
        for own, seed in self.jobs:
            generator = torch.Generator().manual_seed(
                derive_seed(seed, "batches", self.current_epoch)
            )
            orders.append(Pass(own, self.batch_size).order(generator))
        sizes = Pass(self.jobs[0][0], self.batch_size).sizes()
        joined = torch.cat([step.flatten() for step in torch.stack(orders).split(sizes, 1)])
        steps = tuple(size * len(orders) for size in sizes)
        return [Steps(joined.numpy(), steps[0], shuffle=False, steps=steps)]

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        for generator, (_, seed) in zip(self.network.generators, self.jobs, strict=True):
            generator.manual_seed(derive_seed(seed, "dropout", self.current_epoch, 0))

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) * len(self.jobs)

    def sample_of(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True)
class Steps(Pass):
    """A pass whose batch sizes are given."""

    steps: tuple[int, ...] = ()

    def sizes(self) -> list[int]:
        return list(self.steps)
