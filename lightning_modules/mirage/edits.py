"""The variants that edit the weights once."""

import torch

from ..gradients import summed_gradients
from ..one_shot import OneShotUnlearner
from .descent import BATCH_SIZE


class MirageFisher(OneShotUnlearner):
    """Noise that is largest where the forget set's gradient is small. It randomises the network.

    Args:
        alpha: Scales the noise.
    """

    alpha: float = 1.0

    search = {"alpha": (1e-5, 1)}

    def edit(self) -> None:
        rows = self.data.rows.forget
        totals = summed_gradients(self, self.loader(rows, BATCH_SIZE), torch.square)
        for name, weight in self.trainable().items():
            scale = (1 / (totals[name] / len(rows) + 1e-6)).clamp(max=10)
            weight.data.add_(self.alpha * scale * self.noise_like(weight)).clamp_(-10, 10)


class MirageSSD(OneShotUnlearner):
    """Shrinks the weights whose summed absolute gradient is larger on the forget set.

    Args:
        factor: What those weights are multiplied by.
    """

    factor: float = 0.9

    search = {"factor": (0.01, 1)}

    def edit(self) -> None:
        forget, retain = (
            summed_gradients(self, self.loader(rows, BATCH_SIZE), torch.abs)
            for rows in (self.data.rows.forget, self.data.rows.retain)
        )
        for name, weight in self.trainable().items():
            weight.data *= torch.where(forget[name] / (retain[name] + 1e-8) > 1, self.factor, 1)
