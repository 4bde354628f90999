"""Train several small networks as one stack."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..datamodules import Batch, DataModule, Loader, Pass
from ..networks.stacking import Stack
from ..store.hashing import derive_seed
from .classifier import Classifier


class Ensemble(Classifier):
    """Each member gets the batches, dropout and updates that a `Classifier` would give it.

    Args:
        jobs: Each member's training rows, equally many, and its seed.
    """

    network: Stack = field(kw_only=False, compare=False)
    jobs: list[tuple[np.ndarray, int]] = field(compare=False)

    repeatable_step = True

    def batches(self, data: DataModule, device: torch.device) -> "Joined":
        return Joined(
            [
                Loader(
                    data,
                    [Pass(rows, self.batch_size)],
                    device,
                    derive_seed(seed, "batches", self.current_epoch),
                )
                for rows, seed in self.jobs
            ]
        )

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        for generator, (_, seed) in zip(self.network.generators, self.jobs, strict=True):
            generator.manual_seed(derive_seed(seed, "dropout", self.current_epoch, 0))

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) * len(self.jobs)

    def sample_of(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True)
class Joined:
    loaders: list[Loader]

    def __len__(self) -> int:
        return len(self.loaders[0])

    def __iter__(self) -> Iterator[Batch]:
        for batches in zip(*self.loaders, strict=True):
            x, y = torch.cat([b.x for b in batches]), torch.cat([b.y for b in batches])
            yield Batch(x, y, batches[0].forget, batches[0].rows)
