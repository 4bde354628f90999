"""SCRUB (Kurmanji, Triantafillou, Hayes and Triantafillou, NeurIPS 2023)."""

from torch import Tensor
from torch.nn import functional as F

from ..datamodules import Batch, Pass, Rows
from .losses import divergence
from .unlearner import GradientUnlearner


class SCRUB(GradientUnlearner):
    """Moves away from the original's outputs on the forget set, and back on the retain set.

    Args:
        forget_epochs: The first this many epochs open with a pass over the forget set.
        forget_batch_size: Rows per step in that pass.
        gamma: Weight of cross-entropy on the retain set.
        alpha: Weight of distillation on the retain set.
        temperature: Softens both models' outputs.
    """

    epochs: int = 3
    batch_size: int = 256
    lr: float = 5e-4
    weight_decay: float = 5e-4
    milestones: tuple[int, ...] = (3, 5, 9)
    forget_epochs: int = 2
    forget_batch_size: int = 512
    gamma: float = 0.99
    alpha: float = 0.001
    temperature: float = 4.0

    def check(self) -> None:
        super().check()
        self.require_positive("forget_batch_size", "temperature")

    def passes(self, rows: Rows) -> list[Pass]:
        retain = Pass(rows.retain, self.batch_size)
        if self.current_epoch < self.forget_epochs:
            return [Pass(rows.forget, self.forget_batch_size, "forget"), retain]
        return [retain]

    def loss(self, batch: Batch) -> Tensor:
        logits = self(batch.x)
        distance = self.temperature**2 * divergence(self.teach(batch.x), logits, self.temperature)
        if batch.phase == "forget":
            return -distance
        return self.gamma * F.cross_entropy(logits, batch.y) + self.alpha * distance
