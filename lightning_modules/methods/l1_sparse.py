"""ℓ1-sparse unlearning (Jia et al., NeurIPS 2023)."""

import torch
from torch import Tensor

from ...datamodules import Batch
from ..gradient_unlearner import GradientUnlearner
from ..strength import COSINE, LONGER, Dial


class L1Sparse(GradientUnlearner):
    """Fine-tunes on the retain set under a fading penalty on the size of the weights.

    Args:
        alpha: The penalty's weight in the first epoch.
    """

    epochs: int = 5
    batch_size: int = 256
    weight_decay: float = 5e-4
    alpha: float = 5e-4

    blind = True
    presets = {"records": {"epochs": 10, "alpha": 0.001}}
    dial = Dial(0.05, others=COSINE, helps=LONGER)
    search = {"lr": (1e-3, 0.3), "alpha": (1e-5, 1e-2)}

    def check(self) -> None:
        super().check()
        self.require_positive("alpha")

    def penalty(self, epoch: int) -> Tensor:
        size = torch.stack([weight.abs().sum() for weight in self.network.parameters()]).sum()
        return self.alpha * (1 - epoch / self.epochs) * size

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + self.penalty(self.current_epoch)
