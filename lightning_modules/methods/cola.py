"""COLA (Jeon, Jeung, Kim, No and Choi, AAAI 2026), from second-hand notes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ..classifier import Optimizer
from ..gradient_unlearner import GradientUnlearner
from ..strength import LONGER, Dial


class COLA(GradientUnlearner):
    """Collapses the retained classes' features for half the epochs, then aligns a new head.

    Args:
        align_factor: The learning rate is multiplied by this for the second half.
        temperature: Of the contrastive loss.
    """

    epochs: int = 2
    optimizer: Optimizer = "adam"
    align_factor: float = 1.0
    temperature: float = 0.07

    blind = True
    kinds = ("classes",)
    dial = Dial(0.001, others={"align_factor": 10.0}, helps=LONGER, repairs=True)
    needs_head = True
    needs_untrained = True

    def check(self) -> None:
        super().check()
        self.require_positive("align_factor", "temperature")

    def rate(self, epoch: int) -> float:
        return super().rate(epoch) * (self.align_factor if epoch >= self.epochs // 2 else 1)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.current_epoch == self.epochs // 2:
            self.reinitialise_layers([self.head_name])
            self.restart_optimizer()

    def passes(self, rows: Split) -> list[Pass]:
        phase = "align" if self.current_epoch >= self.epochs // 2 else "collapse"
        return [Pass(rows.retain, self.batch_size, phase)]

    def loss(self, batch: Batch) -> Tensor:
        if batch.phase == "align":
            return super().loss(batch)
        return contrastive(self.with_features(batch.x)[1], batch.y, self.temperature)


def contrastive(features: Tensor, y: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss, over the rows that have another of their class."""
    unit = F.normalize(features.float())
    itself = torch.eye(len(y), dtype=torch.bool, device=y.device)
    similarity = (unit @ unit.T / temperature).masked_fill(itself, -1e4)
    partners = (y[:, None] == y) & ~itself
    counts = partners.sum(1)
    losses = -(similarity.log_softmax(1) * partners).sum(1) / counts.clamp(min=1)
    return losses.sum() / (counts > 0).sum().clamp(min=1)
