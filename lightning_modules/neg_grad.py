"""Gradient ascent (Golatkar, Achille and Soatto, CVPR 2020)."""

from torch import Tensor
from torch.nn import functional as F

from ..datamodules import Batch
from .unlearner import ForgetSetUnlearner


class NegGrad(ForgetSetUnlearner):
    """Maximises cross-entropy on the forget set."""

    epochs: int = 30
    batch_size: int = 32
    lr: float = 1e-4

    unbounded = True

    def loss(self, batch: Batch) -> Tensor:
        return -F.cross_entropy(self(batch.x), batch.y)
