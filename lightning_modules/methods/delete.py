"""DELETE (Zhou et al., CVPR 2025)."""

import torch
from torch import Tensor

from ...datamodules import Batch
from ..gradient_unlearner import ForgetSetUnlearner
from ..losses import divergence
from ..strength import Dial


class DELETE(ForgetSetUnlearner):
    """On the forget set, follows the original's outputs with the true class taken out."""

    epochs: int = 10
    batch_size: int = 128

    kinds = ("classes",)
    dial = Dial(0.003)

    def loss(self, batch: Batch) -> Tensor:
        targets = self.original_logits(batch).scatter(1, batch.y[:, None], -torch.inf)
        return divergence(targets, self(batch.x))
