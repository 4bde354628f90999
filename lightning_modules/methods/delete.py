"""DELETE (Zhou et al., CVPR 2025)."""

import torch
from torch import Tensor

from ...datamodules import Batch
from ..losses import divergence
from ..unlearner import ForgetSetUnlearner


class DELETE(ForgetSetUnlearner):
    """On the forget set, follows the original's outputs with the true class taken out."""

    epochs: int = 10
    batch_size: int = 128

    kinds = ("classes",)
    usual = (3e-3, 3e-3)

    def loss(self, batch: Batch) -> Tensor:
        targets = self.original_logits(batch).scatter(1, batch.y[:, None], -torch.inf)
        return divergence(targets, self(batch.x))
