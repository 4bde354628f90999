"""Gradient ascent (Golatkar, Achille and Soatto, CVPR 2020)."""

from torch import Tensor
from torch.nn import functional as F

from ..datamodules import Batch, Pass, Rows
from .unlearner import GradientUnlearner


class NegGrad(GradientUnlearner):
    """Maximises cross-entropy on the forget set."""

    epochs: int = 30
    batch_size: int = 32
    lr: float = 1e-4

    unbounded = True

    def passes(self, rows: Rows) -> list[Pass]:
        return [Pass(rows.forget, self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        return -F.cross_entropy(self(batch.x), batch.y)
